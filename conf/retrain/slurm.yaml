defaults:
  - local

# Any other parameter of submitit's can be added, as in +retrain.executor.slurm_partition=gpu.
executor:
  _target_: lit_attrib.SlurmExecutor
  shards: 4
  cluster: slurm  # or local, to try it on this machine
  gpus_per_node: 0
  cpus_per_task: 4
  timeout_min: 240
