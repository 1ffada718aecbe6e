# For the full model and the subset fits alike. Add any other Trainer argument as +trainer.NAME=VALUE.
_target_: lightning.pytorch.Trainer
max_epochs: 10
accelerator: auto
devices: 1
precision: 32-true
enable_checkpointing: false
enable_model_summary: false
enable_progress_bar: true
