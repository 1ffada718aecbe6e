wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  save_dir: ${output_dir}
  project: lit_attrib
  group: ${name}
  offline: false
