# What did a night of recabling cost on a synthetic cluster? Run: workbench report data/cabling.study.yaml
study: 1
report: cabling
inputs: [infiniband/before.ibnetdiscover.txt, infiniband/after.ibnetdiscover.txt]
workload: {collective: all_to_all, size: 1GiB}
