_target_: lit_attrib.models.CNN
lr: 0.01
momentum: 0.9
