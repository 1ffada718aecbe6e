# @package _global_
defaults:
  - override /stages: lds
  - override /model: logreg
  - override /attributor: [random, similarity, influence_alone, replay]

name: lds_mnist_small_drops
batch_size: 64
num_queries: 16  # replay's cost grows with them
trainer:
  max_epochs: 10
retrain:
  ratio: 0.99
  paired: true
  runs_per_subset: 2
