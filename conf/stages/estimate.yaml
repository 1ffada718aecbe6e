# @package _global_
stages: [estimate]
