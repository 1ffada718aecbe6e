defaults:
  - _self_
  - stages: lds
  - model: logreg
  - data: mnist_5k
  - trainer: default
  - callbacks: [diagnostics]
  - logger: tensorboard
  - retrain: local
  - attributor: [random, grad_dot, influence]
  - lds: default
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: default
seed: 0
checkpoint: null  # the weights to evaluate
min_accuracy: null  # with callbacks=stopping, a floor that ends a hopeless evaluation
max_ece: null  # and a ceiling
n_clusters: 256  # with callbacks=slices, the most error slices; fewer when samples are few
output_dir: runs/${name}/${now:%Y-%m-%d_%H-%M-%S}

# Here rather than under data, so that an experiment of ours adds no key to a user's datamodule.
batch_size: 64
num_queries: 500

# A run writes to output_dir alone.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/${name}
    subdir: .
