_target_: lit_attrib.data.CIFAR10
root: ???  # CIFAR-10's binary version, or train/ and test/ with a folder per class
classes: [cat, dog]  # null for all ten, with model.num_classes=10
batch_size: ${batch_size}
train_size: null  # all
num_queries: ${num_queries}
seed: ${seed}
