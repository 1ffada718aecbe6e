import csv
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from tests.toys import QUIET


class Echo(LightningModule):
    """Its inputs are its logits, so a test chooses them exactly."""

    def __init__(self, loss=F.cross_entropy):
        super().__init__()
        self.loss, self.net = loss, torch.nn.Identity()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.loss(self.net(batch[0]), batch[1])

    test_step = validation_step


def no_loss(logits, labels):
    pass


def rows(logits, labels, batch_size=16, **options):
    return DataLoader(TensorDataset(torch.as_tensor(logits), torch.as_tensor(labels)), batch_size, **options)


def overconfident(n=300, classes=4, seed=0, factor=2.0):
    """Labels are drawn from the softmax of the logits divided by `factor`."""
    generator = torch.Generator().manual_seed(seed)
    true_logits = 1.5 * torch.randn(n, classes, generator=generator, dtype=torch.float64)
    return factor * true_logits, torch.multinomial(true_logits.softmax(1), 1, generator=generator)[:, 0]


def validate(callbacks, data, module=None, **options):
    """The logged figures, under the last part of their keys as well."""
    callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
    trainer = Trainer(callbacks=callbacks, **QUIET | options)
    trainer.validate(Echo() if module is None else module, data, verbose=False)
    figures = {key: value.item() for key, value in trainer.callback_metrics.items()}
    return figures | {key.partition("/")[2]: value for key, value in figures.items()}


def read_csv(pattern="false_positives.csv"):
    (path,) = Path().rglob(pattern)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
