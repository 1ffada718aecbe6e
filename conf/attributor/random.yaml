random:
  method: random
