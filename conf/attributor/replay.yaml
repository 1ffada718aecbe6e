replay:
  method: replay
  runs: 1
  checks: 4
