unrolled:
  method: unrolled
  segments: 2
  extra_models: 1
