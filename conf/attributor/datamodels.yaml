datamodels:
  method: datamodels
  extra_models: 256
