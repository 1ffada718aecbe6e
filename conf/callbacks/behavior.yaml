# Unless it is given a suite of its own, it runs that of stages=behave.
behavior:
  _target_: lit_attrib.BehaviorMonitor
  dirpath: ${output_dir}/behavior
  every_n_epochs: 10
