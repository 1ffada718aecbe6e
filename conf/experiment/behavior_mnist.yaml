# @package _global_
defaults:
  - override /stages: behave
  - override /model: cnn
  - override /callbacks: [diagnostics, behavior]

name: behavior_mnist
batch_size: 64
trainer:
  max_epochs: 10

# None of these changes a digit.
behavior:
  tests:
    rotate:
      change: {_target_: lit_attrib.behavior.image.rotate, degrees: 5}
      capability: geometry
      max_failure_rate: 0.02
    shift:
      change: {_target_: lit_attrib.behavior.image.shift, right: 2}
      capability: geometry
      max_failure_rate: 0.02
    dim:
      change: {_target_: lit_attrib.behavior.image.brightness, factor: 0.7}
      capability: lighting
      max_failure_rate: 0.02
    noise:
      change: {_target_: lit_attrib.behavior.image.noise, std: 0.1}
      capability: image quality
      max_failure_rate: 0.02
    blur:
      change: {_target_: lit_attrib.behavior.image.blur, sigma: 0.7}
      capability: image quality
      max_failure_rate: 0.02
