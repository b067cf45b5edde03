# What did Thursday's cut of a quota do in a synthetic week? Run: workbench report data/scheduler.study.yaml
study: 1
report: scheduler
inputs: [scheduler/week]
split: 2025-03-06
