# attributor=custom attributor.custom._target_=my_project.my_attributor
custom:
  _target_: ???
