# attributor=file attributor.file.path=scores.pt
file:
  path: ???
  orientation: null
  negate: false
