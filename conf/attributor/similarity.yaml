similarity:
  method: similarity
