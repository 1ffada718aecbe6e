_target_: lit_attrib.data.MNIST5k
batch_size: ${batch_size}
train_size: 4500
num_queries: ${num_queries}
seed: ${seed}
