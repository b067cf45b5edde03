# How far can the uplinks of a synthetic 128-host fabric be cut? Run: workbench report data/oversubscription.study.yaml
study: 1
report: oversubscription
title: Uplinks for a 128-host mixture-of-experts cluster
clos: {hosts: 128, hosts_per_leaf: 16, spines: 8, link_gbps: 400}
workload: {collective: all_to_all, size: 1GiB, compute_s: 0.4}
ratios: [1:1, 1.5:1, 2:1, 3:1, 4:1, 8:1]
routing: [spray, ecmp]
seeds: 3
