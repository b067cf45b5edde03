# Llama 3 405B on 16,384 H100s, with the shape, degrees, rank order and batch that its authors published.
# Assumed: one sequence to a microbatch, and a layer to a chunk. They measured 400 TFLOP/s a GPU.
version: 1
model:
  layers: 126
  hidden: 16384
  mlp_hidden: 53248
  heads: 128
  key_value_share: 0.0625
  vocabulary: 128256
  sequence: 8192
gpu: H100
tensor: 8
pipeline: 16
data: 128
order: tp-cp-pp-dp
interleave: 8
microbatches: 16
sequence_parallel: true
zero: 2
