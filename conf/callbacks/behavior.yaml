# A BehaviorMonitor of the suite that stages=behave runs.
behavior:
  _target_: lit_attrib.stages.behave.monitor
  _recursive_: false
  section: ${oc.select:behavior,null}
  data: ${data}
  output_dir: ${output_dir}
  seed: ${seed}
  every_n_epochs: 10
