"""Easy data with planted label errors, on which a small model that trains for long learns them by heart."""

from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.toys import Toy, make_loop

NAMES = ["cat", "=dog|<b>", "$fox$"]


class Learner(Toy):
    def __init__(self):
        super().__init__(0.05, partial(nn.Linear, 40, 3))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


def planted(size=240, wrong=48, seed=0):
    """The true class is the index modulo 3, and the first `wrong` labels are not."""
    true = torch.arange(size) % 3
    inputs = torch.randn(size, 40, generator=torch.Generator().manual_seed(seed)) + 4 * torch.eye(40)[true]
    labels = true.clone()
    labels[:wrong] = (true[:wrong] + 1 + torch.arange(wrong) // 3 % 2) % 3
    dataset = TensorDataset(inputs, labels)
    dataset.classes = NAMES
    return dataset


def loop_on(dataset, path="bank", make_module=Learner, **options):
    data = dataset if isinstance(dataset, DataLoader) else DataLoader(dataset, 120, shuffle=True)
    return make_loop(make_module, data, path, **{"stack": "auto", "trainer": {"max_epochs": 12}} | options)


TEST = DataLoader(planted(300, 0, seed=1), 300)
