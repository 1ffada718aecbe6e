"""The module and the data behind the stored files. Their recipe is in the stored bank, so they never change."""

from functools import partial

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import SubsetRetrainLoop

INPUTS = (torch.arange(36.0).view(18, 2) * 5 % 7 - 3) / 4
LABELS = (INPUTS[:, 0] > 0).long()


class Stored(LightningModule):
    """With a frozen layer, which a bank stores once."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(2, 2, bias=False).requires_grad_(False), nn.Linear(2, 2, bias=False)
        self.body.weight.data, self.head.weight.data = 2 * torch.eye(2), torch.zeros(2, 2)

    def forward(self, inputs):
        return self.head(self.body(inputs))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        return self.training_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), lr=0.5)


class StoredData(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(INPUTS[:12], LABELS[:12]), 12)

    def val_dataloader(self):
        return DataLoader(TensorDataset(INPUTS[12:], LABELS[12:]), 6)


def stored_loop(path, **options):
    options = {"num_subsets": 3, "runs_per_subset": 1, "devices": 1, "stack": 1, "accelerator": "cpu"} | options
    return SubsetRetrainLoop(Stored, StoredData(), path, make_trainer=partial(Trainer, max_epochs=1), **options)


def head_after_training(rows):
    """One step of 0.5 from zero weights, at which both classes have the probability 1/2."""
    return 0.5 * (F.one_hot(LABELS[rows], 2) - 0.5).T @ (2 * INPUTS[rows]) / len(rows)


def query_logits(rows):
    return 2 * INPUTS[12:] @ head_after_training(rows).T
