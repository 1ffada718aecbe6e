name: default
seed: 0
checkpoint: null
min_accuracy: null
max_ece: null
n_clusters: 256
output_dir: runs/old
batch_size: 64
num_queries: 500
stages:
- fit
- attribute
- retrain
- lds
model:
  _target_: tests.compatibility.stored_model.Stored
data:
  _target_: tests.compatibility.stored_model.StoredData
trainer:
  _target_: lightning.pytorch.Trainer
  max_epochs: 1
  accelerator: cpu
  devices: 1
  precision: 32-true
  enable_checkpointing: false
  enable_model_summary: false
  enable_progress_bar: true
callbacks:
  diagnostics:
    _target_: lit_attrib.Diagnostics
    dirpath: ${output_dir}/diagnostics
    keep: 3
    every_n_epochs: 10
    num_bins: 15
    per_class: 5
logger:
  tensorboard:
    _target_: lightning.pytorch.loggers.TensorBoardLogger
    save_dir: ${output_dir}
    name: ''
    version: ''
    default_hp_metric: false
retrain:
  dir: bank
  num_subsets: 3
  ratio: 0.5
  runs_per_subset: 1
  devices: 1
  workers_per_gpu: 1
  shard: null
  stack: 1
  accelerator: cpu
  threads: 1
  weights: last
  store: weights
attributor:
  grad_dot:
    method: grad_dot
lds:
  target: margin
  aggregation: mean
  resamples: 1000
format: lit_attrib.config/1
hydra:
  run:
    dir: .
  output_subdir: null
  job_logging:
    root:
      handlers: []
    handlers:
      file:
        delay: true
