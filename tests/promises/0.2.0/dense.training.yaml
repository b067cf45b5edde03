# Synthetic: a dense model of 70 billion parameters on 4,096 GPUs, 16.8 million tokens an iteration.
version: 1
model:
  layers: 80
  hidden: 8192
  mlp_hidden: 28672
  sequence: 8192
  key_value_share: 0.125
data: 128
tensor: 8
pipeline: 4
microbatches: 16
gpu_tflops: 500
sequence_parallel: true
zero: 1
