_target_: lit_attrib.models.ResNet9
lr: 0.01
momentum: 0.9
num_classes: 2
width: 64
