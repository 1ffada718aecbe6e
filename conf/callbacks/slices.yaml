slices:
  _target_: lit_attrib.ErrorSliceMonitor
  dirpath: ${output_dir}/diagnostics
  keep: 3
  every_n_epochs: 10
  n_clusters: ${n_clusters}
  reduction: pca  # or tsne
  seed: ${seed}
