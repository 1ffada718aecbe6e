_target_: lit_attrib.models.MLP
lr: 0.01
momentum: 0.9
dropout: 0.1
