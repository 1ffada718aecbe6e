# @package _global_
stages: [fit, behave]

behavior:
  suite: null  # a frozen suite's folder; without one, `tests` are made from the held-out data
  samples: 500
  tests: {}
  model: {}  # options of behavior.Model
