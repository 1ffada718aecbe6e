# @package _global_
defaults:
  - override /stages: lds
  - override /model: language
  - override /data: passages
  - override /attributor: [random, bm25, grad_dot, auto]

name: lds_language
batch_size: 32
num_queries: 50
trainer:
  max_epochs: 5
retrain:
  num_subsets: 30
  runs_per_subset: 2
