# @package _global_
defaults:
  - override /stages: lds
  - override /model: mlp
  - override /attributor: [random, grad_dot, influence, trak, auto]

name: lds_mnist_mlp
batch_size: 64
trainer:
  max_epochs: 50
