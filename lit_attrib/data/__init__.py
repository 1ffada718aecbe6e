"""Reference datamodules. Only configs, examples and tests name them."""

from lit_attrib.data.cifar import CIFAR10
from lit_attrib.data.images import Images
from lit_attrib.data.mnist import MNIST, MislabelledMNIST5k, MNIST5k
from lit_attrib.data.text import Passages

__all__ = ["CIFAR10", "MNIST", "Images", "MNIST5k", "MislabelledMNIST5k", "Passages"]
