# @package _global_
stages: [evaluate]
