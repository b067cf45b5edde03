# Synthetic: 96 hosts in 6 racks under 4 spines at 1:1, training a mixture of experts that live in the first two racks.
# Written by data/generate/studies.py, in the shape of ONEx 0.0.48.
name: sizing
dataflow:
  flow_profiles:
  - name: gradients
    data_size: 536870912
    rdma: {choice: rocev2}
  - name: tokens
    data_size: 8388608
    rdma: {choice: rocev2}
  workload:
  - name: training
    choice: loop
    loop:
      iterations: 10
      children:
      - name: forward and backward
        choice: compute
        compute:
          simulated: {duration: 0.08}
      - name: expert all-to-all
        choice: all_to_all
        all_to_all:
          flow_profile_name: tokens
          nodes: [host0, host1, host2, host3, host4, host5, host6, host7, host8, host9, host10, host11, host12, host13,
            host14, host15, host16, host17, host18, host19, host20, host21, host22, host23, host24, host25, host26, host27,
            host28, host29, host30, host31]
      - name: gradient all-reduce
        choice: all_reduce
        all_reduce:
          flow_profile_name: gradients
          nodes: [host0, host1, host2, host3, host4, host5, host6, host7, host8, host9, host10, host11, host12, host13,
            host14, host15, host16, host17, host18, host19, host20, host21, host22, host23, host24, host25, host26, host27,
            host28, host29, host30, host31, host32, host33, host34, host35, host36, host37, host38, host39, host40, host41,
            host42, host43, host44, host45, host46, host47, host48, host49, host50, host51, host52, host53, host54, host55,
            host56, host57, host58, host59, host60, host61, host62, host63, host64, host65, host66, host67, host68, host69,
            host70, host71, host72, host73, host74, host75, host76, host77, host78, host79, host80, host81, host82, host83,
            host84, host85, host86, host87, host88, host89, host90, host91, host92, host93, host94, host95]
hosts:
- {name: host0, address: 10.0.0.1, l1_profile_name: 200G}
- {name: host1, address: 10.0.0.2, l1_profile_name: 200G}
- {name: host2, address: 10.0.0.3, l1_profile_name: 200G}
- {name: host3, address: 10.0.0.4, l1_profile_name: 200G}
- {name: host4, address: 10.0.0.5, l1_profile_name: 200G}
- {name: host5, address: 10.0.0.6, l1_profile_name: 200G}
- {name: host6, address: 10.0.0.7, l1_profile_name: 200G}
- {name: host7, address: 10.0.0.8, l1_profile_name: 200G}
- {name: host8, address: 10.0.0.9, l1_profile_name: 200G}
- {name: host9, address: 10.0.0.10, l1_profile_name: 200G}
- {name: host10, address: 10.0.0.11, l1_profile_name: 200G}
- {name: host11, address: 10.0.0.12, l1_profile_name: 200G}
- {name: host12, address: 10.0.0.13, l1_profile_name: 200G}
- {name: host13, address: 10.0.0.14, l1_profile_name: 200G}
- {name: host14, address: 10.0.0.15, l1_profile_name: 200G}
- {name: host15, address: 10.0.0.16, l1_profile_name: 200G}
- {name: host16, address: 10.0.0.17, l1_profile_name: 200G}
- {name: host17, address: 10.0.0.18, l1_profile_name: 200G}
- {name: host18, address: 10.0.0.19, l1_profile_name: 200G}
- {name: host19, address: 10.0.0.20, l1_profile_name: 200G}
- {name: host20, address: 10.0.0.21, l1_profile_name: 200G}
- {name: host21, address: 10.0.0.22, l1_profile_name: 200G}
- {name: host22, address: 10.0.0.23, l1_profile_name: 200G}
- {name: host23, address: 10.0.0.24, l1_profile_name: 200G}
- {name: host24, address: 10.0.0.25, l1_profile_name: 200G}
- {name: host25, address: 10.0.0.26, l1_profile_name: 200G}
- {name: host26, address: 10.0.0.27, l1_profile_name: 200G}
- {name: host27, address: 10.0.0.28, l1_profile_name: 200G}
- {name: host28, address: 10.0.0.29, l1_profile_name: 200G}
- {name: host29, address: 10.0.0.30, l1_profile_name: 200G}
- {name: host30, address: 10.0.0.31, l1_profile_name: 200G}
- {name: host31, address: 10.0.0.32, l1_profile_name: 200G}
- {name: host32, address: 10.0.0.33, l1_profile_name: 200G}
- {name: host33, address: 10.0.0.34, l1_profile_name: 200G}
- {name: host34, address: 10.0.0.35, l1_profile_name: 200G}
- {name: host35, address: 10.0.0.36, l1_profile_name: 200G}
- {name: host36, address: 10.0.0.37, l1_profile_name: 200G}
- {name: host37, address: 10.0.0.38, l1_profile_name: 200G}
- {name: host38, address: 10.0.0.39, l1_profile_name: 200G}
- {name: host39, address: 10.0.0.40, l1_profile_name: 200G}
- {name: host40, address: 10.0.0.41, l1_profile_name: 200G}
- {name: host41, address: 10.0.0.42, l1_profile_name: 200G}
- {name: host42, address: 10.0.0.43, l1_profile_name: 200G}
- {name: host43, address: 10.0.0.44, l1_profile_name: 200G}
- {name: host44, address: 10.0.0.45, l1_profile_name: 200G}
- {name: host45, address: 10.0.0.46, l1_profile_name: 200G}
- {name: host46, address: 10.0.0.47, l1_profile_name: 200G}
- {name: host47, address: 10.0.0.48, l1_profile_name: 200G}
- {name: host48, address: 10.0.0.49, l1_profile_name: 200G}
- {name: host49, address: 10.0.0.50, l1_profile_name: 200G}
- {name: host50, address: 10.0.0.51, l1_profile_name: 200G}
- {name: host51, address: 10.0.0.52, l1_profile_name: 200G}
- {name: host52, address: 10.0.0.53, l1_profile_name: 200G}
- {name: host53, address: 10.0.0.54, l1_profile_name: 200G}
- {name: host54, address: 10.0.0.55, l1_profile_name: 200G}
- {name: host55, address: 10.0.0.56, l1_profile_name: 200G}
- {name: host56, address: 10.0.0.57, l1_profile_name: 200G}
- {name: host57, address: 10.0.0.58, l1_profile_name: 200G}
- {name: host58, address: 10.0.0.59, l1_profile_name: 200G}
- {name: host59, address: 10.0.0.60, l1_profile_name: 200G}
- {name: host60, address: 10.0.0.61, l1_profile_name: 200G}
- {name: host61, address: 10.0.0.62, l1_profile_name: 200G}
- {name: host62, address: 10.0.0.63, l1_profile_name: 200G}
- {name: host63, address: 10.0.0.64, l1_profile_name: 200G}
- {name: host64, address: 10.0.0.65, l1_profile_name: 200G}
- {name: host65, address: 10.0.0.66, l1_profile_name: 200G}
- {name: host66, address: 10.0.0.67, l1_profile_name: 200G}
- {name: host67, address: 10.0.0.68, l1_profile_name: 200G}
- {name: host68, address: 10.0.0.69, l1_profile_name: 200G}
- {name: host69, address: 10.0.0.70, l1_profile_name: 200G}
- {name: host70, address: 10.0.0.71, l1_profile_name: 200G}
- {name: host71, address: 10.0.0.72, l1_profile_name: 200G}
- {name: host72, address: 10.0.0.73, l1_profile_name: 200G}
- {name: host73, address: 10.0.0.74, l1_profile_name: 200G}
- {name: host74, address: 10.0.0.75, l1_profile_name: 200G}
- {name: host75, address: 10.0.0.76, l1_profile_name: 200G}
- {name: host76, address: 10.0.0.77, l1_profile_name: 200G}
- {name: host77, address: 10.0.0.78, l1_profile_name: 200G}
- {name: host78, address: 10.0.0.79, l1_profile_name: 200G}
- {name: host79, address: 10.0.0.80, l1_profile_name: 200G}
- {name: host80, address: 10.0.0.81, l1_profile_name: 200G}
- {name: host81, address: 10.0.0.82, l1_profile_name: 200G}
- {name: host82, address: 10.0.0.83, l1_profile_name: 200G}
- {name: host83, address: 10.0.0.84, l1_profile_name: 200G}
- {name: host84, address: 10.0.0.85, l1_profile_name: 200G}
- {name: host85, address: 10.0.0.86, l1_profile_name: 200G}
- {name: host86, address: 10.0.0.87, l1_profile_name: 200G}
- {name: host87, address: 10.0.0.88, l1_profile_name: 200G}
- {name: host88, address: 10.0.0.89, l1_profile_name: 200G}
- {name: host89, address: 10.0.0.90, l1_profile_name: 200G}
- {name: host90, address: 10.0.0.91, l1_profile_name: 200G}
- {name: host91, address: 10.0.0.92, l1_profile_name: 200G}
- {name: host92, address: 10.0.0.93, l1_profile_name: 200G}
- {name: host93, address: 10.0.0.94, l1_profile_name: 200G}
- {name: host94, address: 10.0.0.95, l1_profile_name: 200G}
- {name: host95, address: 10.0.0.96, l1_profile_name: 200G}
layer1_profiles:
- {name: 200G, link_speed: speed_200_gbps}
fabric:
  choice: clos
  clos:
    parallel_fabric_count: 1
    pods:
    - {count: 1, pod_profile_name: Pod Profile 1}
    pod_profiles:
    - name: Pod Profile 1
      pod_switch: {count: 4}
      tors:
      - {count: 6, tor_profile_name: ToR Profile 1}
      pod_to_spine_oversubscription: '1:1'
    tor_profiles:
    - name: ToR Profile 1
      tor_to_pod_oversubscription: {ratio: '1:1', mode: use_fabric_host_links}
    host_links:
    - host_name: host0
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host1
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host2
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host3
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host4
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host5
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host6
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host7
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host8
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host9
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host10
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host11
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host12
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host13
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host14
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host15
      choice: tor
      tor: {pod_index: 1, switch_index: 1}
    - host_name: host16
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host17
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host18
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host19
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host20
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host21
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host22
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host23
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host24
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host25
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host26
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host27
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host28
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host29
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host30
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host31
      choice: tor
      tor: {pod_index: 1, switch_index: 2}
    - host_name: host32
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host33
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host34
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host35
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host36
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host37
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host38
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host39
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host40
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host41
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host42
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host43
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host44
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host45
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host46
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host47
      choice: tor
      tor: {pod_index: 1, switch_index: 3}
    - host_name: host48
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host49
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host50
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host51
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host52
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host53
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host54
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host55
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host56
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host57
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host58
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host59
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host60
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host61
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host62
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host63
      choice: tor
      tor: {pod_index: 1, switch_index: 4}
    - host_name: host64
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host65
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host66
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host67
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host68
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host69
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host70
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host71
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host72
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host73
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host74
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host75
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host76
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host77
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host78
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host79
      choice: tor
      tor: {pod_index: 1, switch_index: 5}
    - host_name: host80
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host81
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host82
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host83
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host84
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host85
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host86
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host87
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host88
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host89
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host90
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host91
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host92
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host93
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host94
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
    - host_name: host95
      choice: tor
      tor: {pod_index: 1, switch_index: 6}
