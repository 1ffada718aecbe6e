# @package _global_
defaults:
  - override /stages: explain
  - override /data: module  # the benchmark brings its own data and classifier

name: counterfactuals
