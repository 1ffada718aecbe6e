# A folder per class, MNIST's IDX test files, or CIFAR-10's binary version.
_target_: lit_attrib.data.Images
root: ???
batch_size: ${batch_size}
num_workers: 0
pad: false  # true pads each picture to a square, also for a model whose processor would crop or stretch it
# null: as the model asks.
size: null
channels: null
mean: null
std: null
