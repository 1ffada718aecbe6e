# @package _global_
defaults:
  - override /stages: evaluate
  - override /model: convnext_tiny
  - override /data: images
  - override /callbacks: [diagnostics, stopping]

name: evaluate
num_queries: null
