_target_: lit_attrib.data.Passages
path: null  # a text file; by default the language reference that Python ships
batch_size: ${batch_size}
train_size: 400
num_queries: ${num_queries}
words: 1000
length: 32
seed: ${seed}
