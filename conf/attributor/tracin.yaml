# @package _global_
attributor:
  tracin:
    method: tracin
    checkpoints: ${callbacks.checkpoints.dirpath}

# For the full model alone.
callbacks:
  checkpoints:
    _target_: lightning.pytorch.callbacks.ModelCheckpoint
    dirpath: ${output_dir}/checkpoints
    save_top_k: -1
    every_n_epochs: 1
