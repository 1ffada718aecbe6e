# @package _global_
stages: [explain]

counterfactuals:
  n_corr: [6, 10]
  corr_level: [0.5, 0.95]
  num_seeds: 3  # seed, seed + 1, ...; each has its own data and classifier
  n_samples: 25  # at each of eight levels of confidence
  batch_size: 12
  device: null  # CUDA, if there is any
  data_path: null  # where classifiers are kept; by default in the user's cache folder
  explainers: [IS, random, dive, xgem, lcf, dice, stylex, gs]
  # By name: +counterfactuals.options.dive.lr=0.3, +counterfactuals.options.mine._target_=my_project.MyExplainer
  options: {}
