# @package _global_
defaults:
  - override /stages: lds
  - override /model: logreg
  - override /attributor: [random, grad_dot, influence, auto]

name: lds_mnist
batch_size: 32
trainer:
  max_epochs: 20
