# @package _global_
stages: [fit, blame, retrain, audit]

blame:
  cell: null  # [true class, predicted class]; by default the worst mistakes of all
  num_errors: 8
  top: 10  # training samples on each side of a mistake
  runs: 5  # of each retraining in the proof; 0 skips it
  remove: null  # so many of the most blamed; by default all that are listed
