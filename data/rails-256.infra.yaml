# Synthetic: 32 servers of 8 GPUs on 8 rails, oversubscribed 2:1 at the leaves.
# Written by data/generate/infra.py, in the shape of InfraGraph.
name: rails-256
devices:
- name: server
  components:
  - {name: gpu, count: 8, choice: xpu}
  - {name: nic, count: 8, choice: nic}
  - {name: gpu_switch, count: 1, choice: switch}
  links:
  - {name: pcie, physical: {bandwidth: {gigabytes_per_second: 63}}}
  - {name: scale_up, physical: {bandwidth: {gigabytes_per_second: 450}, latency: {ns: 500}}}
  edges:
  - {ep1: {component: gpu}, ep2: {component: nic}, link: pcie, scheme: one2one}
  - {ep1: {component: gpu}, ep2: {component: gpu_switch}, link: scale_up, scheme: many2many}
- name: switch
  components:
  - {name: asic, count: 1, choice: switch}
  - {name: port, count: 64, choice: port}
  links:
  - {name: backplane}
  edges:
  - {ep1: {component: asic}, ep2: {component: port}, link: backplane, scheme: many2many}
links:
- {name: 400G, physical: {bandwidth: {gigabits_per_second: 400}, latency: {us: 1}}}
instances:
- {name: host, device: server, count: 32}
- {name: leaf, device: switch, count: 8}
- {name: spine, device: switch, count: 2}
edges:
- {ep1: {instance: "host", component: "nic[0]"}, ep2: {instance: "leaf[0]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[1]"}, ep2: {instance: "leaf[1]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[2]"}, ep2: {instance: "leaf[2]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[3]"}, ep2: {instance: "leaf[3]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[4]"}, ep2: {instance: "leaf[4]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[5]"}, ep2: {instance: "leaf[5]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[6]"}, ep2: {instance: "leaf[6]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "host", component: "nic[7]"}, ep2: {instance: "leaf[7]", component: "port[0:32]"}, link: 400G}
- {ep1: {instance: "leaf", component: "port[32:40]"}, ep2: {instance: "spine[0]", component: "port"}, link: 400G}
- {ep1: {instance: "leaf", component: "port[40:48]"}, ep2: {instance: "spine[1]", component: "port"}, link: 400G}
