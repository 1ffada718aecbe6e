bm25:
  method: bm25
