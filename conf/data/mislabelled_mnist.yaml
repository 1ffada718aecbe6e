_target_: lit_attrib.data.MislabelledMNIST5k
batch_size: ${batch_size}
train_size: 4000
num_queries: ${num_queries}
seed: ${seed}
share: 0.2  # of the training digits get a wrong label
