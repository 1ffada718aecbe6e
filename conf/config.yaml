defaults:
  - _self_
  - stages: lds
  - model: logreg
  - data: mnist_5k
  - trainer: default
  - logger: tensorboard
  - retrain: local
  - attributor: [random, grad_dot, influence]
  - lds: default
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: default
seed: 0
batch_size: 64  # here rather than under data, so that an experiment adds no key to a user's datamodule
output_dir: runs/${name}/${now:%Y-%m-%d_%H-%M-%S}

# A run writes to output_dir alone.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/${name}
    subdir: .
