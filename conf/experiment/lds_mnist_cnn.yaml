# @package _global_
defaults:
  - override /stages: lds
  - override /model: cnn
  - override /attributor: [random, grad_dot, influence, trak, auto]

name: lds_mnist_cnn
batch_size: 64
trainer:
  max_epochs: 10
