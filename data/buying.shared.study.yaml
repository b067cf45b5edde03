# Which fabric to buy for a synthetic month of training jobs on 512 GPUs. Run: workbench report data/buying.shared.study.yaml
# For your own jobs, leave stream out, and give a scheduler's history as inputs: [sacct.txt]
study: 1
report: buying
hosts: 64
stream: {days: 30, load: 0.9, sizes: pretraining}
placement: tree
models: {dense: 0.5, moe: 0.5}
gpu_price: 38000
families: [rail-optimised, fat tree]
switches: [QM9700]
tapers: [1:1, 2:1, 4:1, 7:1]
