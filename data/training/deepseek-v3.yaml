# DeepSeek-V3 on 2,048 H800s, with the shape, degrees, schedule and batch that its authors published.
# Assumed: one sequence to a microbatch, the rank order, and the layers of each stage. The module that predicts a second
# token is left out. They measured a step of 19.9 s, or 385 TFLOP/s a GPU.
version: 1
model:
  layers: 61
  hidden: 7168
  vocabulary: 129280
  sequence: 4096
  heads: 128
  head_width: 128
  rope_width: 64
  value_width: 128
  query_rank: 1536
  key_value_rank: 512
  dense_layers: 3
  dense_mlp_hidden: 18432
  mlp_hidden: 2048
  experts: 256
  experts_per_token: 8
  shared_experts: 1
gpu: H800
precision: fp8
data: 128
expert: 64
pipeline: 16
schedule: dualpipe
microbatches: 120
zero: 1
nodes_per_token: 4
dispatch_bytes: 1
combine_bytes: 2
