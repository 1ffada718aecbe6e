# @package _global_
defaults:
  - override /stages: curate
  - override /model: mlp
  - override /data: mislabelled_mnist

name: curate_mnist
batch_size: 64
num_queries: 1000
trainer:
  max_epochs: 20
