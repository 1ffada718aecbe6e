# @package _global_
defaults:
  - override /stages: evaluate
  - override /model: convnext_tiny
  - override /data: images
  - override /callbacks: [diagnostics, stopping, slices]

name: evaluate
num_queries: null
