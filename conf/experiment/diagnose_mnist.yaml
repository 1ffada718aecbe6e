# @package _global_
defaults:
  - override /stages: fit
  - override /model: cnn
  - override /callbacks: [diagnostics, stopping]

name: diagnose_mnist
min_accuracy: 0.2
max_ece: 0.5
batch_size: 64
trainer:
  max_epochs: 10
