trak:
  method: trak
  damping: 1.0
  extra_models: 8
