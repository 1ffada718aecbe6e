_target_: lit_attrib.models.LogisticRegression
lr: 0.01
momentum: 0.0
