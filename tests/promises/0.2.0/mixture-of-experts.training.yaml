# Synthetic: 623 billion parameters, 24 billion of them active, on 4,096 GPUs, 67 million tokens an iteration.
version: 1
model:
  layers: 32
  hidden: 6144
  mlp_hidden: 8192
  sequence: 4096
  experts: 128
  experts_per_token: 4
  key_value_share: 0.25
data: 1024
expert: 128
pipeline: 4
microbatches: 16
gpu_tflops: 500
