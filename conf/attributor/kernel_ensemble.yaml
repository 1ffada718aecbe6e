kernel_ensemble:
  method: kernel_ensemble
  extra_models: 64
