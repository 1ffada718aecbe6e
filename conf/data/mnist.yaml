_target_: lit_attrib.data.MNIST
root: data/mnist
batch_size: ${batch_size}
train_size: 4500
num_queries: ${num_queries}
