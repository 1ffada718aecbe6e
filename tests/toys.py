"""Small modules and data that the tests share."""

from functools import partial

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import SubsetRetrainLoop

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def blobs(n=64, seed=0, features=5, classes=3):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (n,), generator=generator)
    return TensorDataset(torch.randn(n, features, generator=generator) + 1.5 * torch.eye(features)[labels], labels)


def loader(n=64, seed=0, batch_size=8, **options):
    return DataLoader(blobs(n, seed), batch_size, **options)


def smooth_net():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))


class Toy(LightningModule):
    def __init__(self, lr=0.1, make_net=smooth_net):
        super().__init__()
        self.lr, self.net = lr, make_net()

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.lr)


class Blobs(LightningDataModule):
    def setup(self, stage):
        self.train, self.held_out = blobs(64), blobs(10, seed=1)

    def train_dataloader(self):
        return DataLoader(self.train, 8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.held_out, 4)


def make_loop(make_module=Toy, data="blobs", path="bank", trainer=None, **options):
    defaults = {"num_subsets": 3, "runs_per_subset": 1, "devices": 1, "stack": 1, "accelerator": "cpu"}
    defaults["make_trainer"] = partial(Trainer, **{"max_epochs": 2} | (trainer or {}))
    data = loader(shuffle=True) if isinstance(data, str) else data
    return SubsetRetrainLoop(make_module, data, path, **defaults | options)


def trained(module, data, epochs=10, **options):
    Trainer(max_epochs=epochs, **QUIET | options).fit(module, data)
    return module


def states(bank):
    return [bank.state_dict(*fit) for fit in bank.fits]


def assert_same_bank(bank, other, tolerance=0.0):
    torch.testing.assert_close(bank.subset_indices, other.subset_indices)
    torch.testing.assert_close(states(bank), states(other), rtol=0, atol=tolerance)


def margins(logits, labels):
    """log(p / (1 - p)), by another route than the package's."""
    p = logits.detach().double().softmax(dim=1)[range(len(labels)), labels]
    return torch.log(p / (1 - p))
