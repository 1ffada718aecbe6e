tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: ${output_dir}
  name: ""
  version: ""
  default_hp_metric: false
