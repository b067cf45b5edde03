study: 1
report: oversubscription
clos:
  hosts: 8
  hosts_per_leaf: 4
  latency_us: 0
workload:
  collective: all_to_all
  size: 8GB
routing:
- spray
seeds: 1
ratios:
- '1:1'
- '4:1'
