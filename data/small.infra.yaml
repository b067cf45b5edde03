# Synthetic: 8 hosts under 2 leaves and 2 spines, oversubscribed 2:1.
# Written by data/generate/infra.py, in the shape of infra.proto 1.x.
inventory:
  devices:
    host:
      name: host
      components:
        npu:
          name: npu
          count: 1
          npu: {}
      links: {}
      connections: []
    leaf:
      name: leaf
      components:
        asic:
          name: asic
          count: 1
          switch:
            custom: {}
      links: {}
      connections: []
    spine:
      name: spine
      components:
        asic:
          name: asic
          count: 1
          switch:
            custom: {}
      links: {}
      connections: []
  links:
    cable_200_gbps:
      name: cable_200_gbps
      description: latency_us=1.0
      bandwidth:
        gbps: 200
deviceInstances:
  host:
    name: host
    device: host
    count: 8
  leaf:
    name: leaf
    device: leaf
    count: 2
  spine:
    name: spine
    device: spine
    count: 2
connections:
- host.0.npu.0.cable_200_gbps.leaf.0.asic.0
- host.1.npu.0.cable_200_gbps.leaf.0.asic.0
- host.2.npu.0.cable_200_gbps.leaf.0.asic.0
- host.3.npu.0.cable_200_gbps.leaf.0.asic.0
- host.4.npu.0.cable_200_gbps.leaf.1.asic.0
- host.5.npu.0.cable_200_gbps.leaf.1.asic.0
- host.6.npu.0.cable_200_gbps.leaf.1.asic.0
- host.7.npu.0.cable_200_gbps.leaf.1.asic.0
- leaf.0.asic.0.cable_200_gbps.spine.0.asic.0
- leaf.0.asic.0.cable_200_gbps.spine.1.asic.0
- leaf.1.asic.0.cable_200_gbps.spine.0.asic.0
- leaf.1.asic.0.cable_200_gbps.spine.1.asic.0
