# @package _global_
stages: [retrain]
