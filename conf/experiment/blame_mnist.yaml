# @package _global_
defaults:
  - override /stages: blame
  - override /model: cnn
  - override /attributor: auto

name: blame_mnist
batch_size: 64
trainer:
  max_epochs: 10
retrain:
  num_subsets: 20
  runs_per_subset: 3
