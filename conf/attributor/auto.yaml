auto:
  method: auto
  extra_models: null  # by the size of the model and the data
