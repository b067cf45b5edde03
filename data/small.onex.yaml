# Synthetic: 16 hosts in 2 pods of 2 racks, 2:1 at the ToRs, training a mixture of experts.
# Written by data/generate/onex.py, in the shape of ONEx 0.0.48.
name: small
layer1_profiles:
- {name: 200G, link_speed: speed_200_gbps}
dataflow:
  flow_profiles:
  - {name: gradients, data_size: 268435456, choice: rdma, rdma: {choice: rocev2}}
  - {name: tokens, data_size: 67108864, choice: rdma, rdma: {choice: rocev2}}
  workload:
  - name: training
    choice: loop
    loop:
      iterations: 3
      children:
      - name: forward and backward
        choice: compute
        compute: {choice: simulated, simulated: {duration: 0.02}}
      - name: gradient all-reduce
        choice: all_reduce
        all_reduce:
          type: ring
          flow_profile_name: gradients
          nodes: [
            h0, h1, h2, h3, h4, h5, h6, h7, h8, h9, h10, h11, h12, h13, h14, h15
          ]
      - name: expert all-to-all
        choice: all_to_all
        all_to_all:
          flow_profile_name: tokens
          nodes: [
            h0, h1, h2, h3, h4, h5, h6, h7, h8, h9, h10, h11, h12, h13, h14, h15
          ]
fabric:
  choice: clos
  clos:
    spine: {count: 2, downlink_ecmp_mode: random_spray}
    pods:
    - {count: 2, pod_profile_name: pod}
    pod_profiles:
    - name: pod
      pod_switch: {count: 2, uplink_ecmp_mode: random_spray, downlink_ecmp_mode: random_spray}
      pod_to_spine_oversubscription: "1:1"
      tors:
      - {count: 2, tor_profile_name: rack}
    tor_profiles:
    - name: rack
      uplink_ecmp_mode: random_spray
      tor_to_pod_oversubscription: {ratio: "2:1", host_capacity: 4}
    host_links:
    - {host_name: h0, tor: {pod_index: 1, switch_index: 1}}
    - {host_name: h1, tor: {pod_index: 1, switch_index: 1}}
    - {host_name: h2, tor: {pod_index: 1, switch_index: 1}}
    - {host_name: h3, tor: {pod_index: 1, switch_index: 1}}
    - {host_name: h4, tor: {pod_index: 1, switch_index: 2}}
    - {host_name: h5, tor: {pod_index: 1, switch_index: 2}}
    - {host_name: h6, tor: {pod_index: 1, switch_index: 2}}
    - {host_name: h7, tor: {pod_index: 1, switch_index: 2}}
    - {host_name: h8, tor: {pod_index: 2, switch_index: 1}}
    - {host_name: h9, tor: {pod_index: 2, switch_index: 1}}
    - {host_name: h10, tor: {pod_index: 2, switch_index: 1}}
    - {host_name: h11, tor: {pod_index: 2, switch_index: 1}}
    - {host_name: h12, tor: {pod_index: 2, switch_index: 2}}
    - {host_name: h13, tor: {pod_index: 2, switch_index: 2}}
    - {host_name: h14, tor: {pod_index: 2, switch_index: 2}}
    - {host_name: h15, tor: {pod_index: 2, switch_index: 2}}
hosts:
- {name: h0, address: 10.1.1.1, l1_profile_name: 200G}
- {name: h1, address: 10.1.1.2, l1_profile_name: 200G}
- {name: h2, address: 10.1.1.3, l1_profile_name: 200G}
- {name: h3, address: 10.1.1.4, l1_profile_name: 200G}
- {name: h4, address: 10.1.2.1, l1_profile_name: 200G}
- {name: h5, address: 10.1.2.2, l1_profile_name: 200G}
- {name: h6, address: 10.1.2.3, l1_profile_name: 200G}
- {name: h7, address: 10.1.2.4, l1_profile_name: 200G}
- {name: h8, address: 10.2.1.1, l1_profile_name: 200G}
- {name: h9, address: 10.2.1.2, l1_profile_name: 200G}
- {name: h10, address: 10.2.1.3, l1_profile_name: 200G}
- {name: h11, address: 10.2.1.4, l1_profile_name: 200G}
- {name: h12, address: 10.2.2.1, l1_profile_name: 200G}
- {name: h13, address: 10.2.2.2, l1_profile_name: 200G}
- {name: h14, address: 10.2.2.3, l1_profile_name: 200G}
- {name: h15, address: 10.2.2.4, l1_profile_name: 200G}
