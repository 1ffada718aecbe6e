# @package _global_
# 500 fits of a ResNet-9 want a GPU.
defaults:
  - override /stages: lds
  - override /model: resnet9
  - override /data: cifar2
  - override /attributor: [random, trak, auto]

name: lds_cifar2
batch_size: 64
trainer:
  max_epochs: 10
