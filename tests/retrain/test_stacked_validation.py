"""A stack whose copies stop, save and lower their rates one by one trains what plain fits do."""

import threading

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn, optim
from torch.nn import functional as F
from torchmetrics import MaxMetric, MeanMetric
from torchmetrics.classification import MulticlassAccuracy

from lit_attrib import CalibrationMonitor
from tests.retrain.test_stack import both_ways, normed, plateau, toy
from tests.toys import Blobs, Toy, assert_same_bank, loader


class Template(Toy):
    """As in lightning-hydra-template."""

    def __init__(self):
        super().__init__(make_net=normed)
        self.train_loss, self.val_loss, self.val_acc_best = MeanMetric(), MeanMetric(), MaxMetric()
        self.val_acc = MulticlassAccuracy(3, average="micro")

    def on_train_start(self):
        self.val_loss.reset(), self.val_acc.reset(), self.val_acc_best.reset()

    def training_step(self, batch, batch_idx):
        self.train_loss(loss := super().training_step(batch, batch_idx))
        self.log("train/loss", self.train_loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.val_loss(F.cross_entropy(logits := self(batch[0]), batch[1]))
        self.val_acc(logits.argmax(dim=1), batch[1])
        self.log_dict({"val/loss": self.val_loss, "val/acc": self.val_acc})

    def on_validation_epoch_end(self):
        self.val_acc_best(self.val_acc.compute())
        self.log("val/acc_best", self.val_acc_best.compute())

    def configure_optimizers(self):
        optimizer = optim.Adam(self.parameters(), 0.05, eps=1e-4)
        schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, factor=0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "monitor": "val/loss"}}


class Warming(Callback):
    def on_train_epoch_start(self, trainer, module):
        module.temperature = 1 + trainer.current_epoch


def tempered(self, x):
    return self.net(x) / getattr(self, "temperature", 1)


def stopper(key="val_loss", **options):
    return EarlyStopping(key, **{"patience": 1, "min_delta": 0.03} | options)


FITS = {
    "plateau": {"make_module": toy(configure_optimizers=plateau)},
    "stopping": {"callbacks": [stopper()]},
    "stopping, with min_epochs and every other epoch": {
        "callbacks": [stopper()],
        "options": {"min_epochs": 5, "check_val_every_n_epoch": 2},
    },
    "best": {"make_module": lambda: Toy(1.5), "callbacks": [ModelCheckpoint(monitor="val_loss")], "weights": "best"},
    "template": {
        "make_module": Template,
        "callbacks": [stopper("val/acc_best", mode="max", patience=3), ModelCheckpoint(monitor="val/acc", mode="max")],
        "weights": "best",
    },
    "a callback sets what validation reads": {
        "make_module": toy(forward=tempered),
        "callbacks": [Warming(), stopper()],
    },
    "our own measure": {"callbacks": [CalibrationMonitor(), stopper("val_calibration/ece")]},
    "unequal subsets": {
        "make_module": toy(normed),
        "callbacks": [stopper()],
        "groups": np.sqrt(np.arange(64)).astype(int),
    },
}


@pytest.mark.parametrize("kind", FITS)
def test_each_copy_follows_its_own_validation(kind, caplog):
    fit = dict(FITS[kind])
    trainer = {"max_epochs": 8, "callbacks": fit.pop("callbacks", [])} | fit.pop("options", {})
    stacked, plain = both_ways(data=Blobs(), trainer=trainer, **fit)
    assert "plain fit" not in caplog.text and not any("_fit" in thread.name for thread in threading.enumerate())
    assert_same_bank(stacked, plain, tolerance=1e-8)
    for ours, theirs in ((stacked.history(*fit), plain.history(*fit)) for fit in plain.fits):
        assert ours.losses == pytest.approx(theirs.losses) and ours.step_size_sum == pytest.approx(theirs.step_size_sum)
    if kind == "stopping":
        assert len({len(plain.history(*fit).losses) for fit in plain.fits}) > 1


def late(change):
    return toy(
        lambda: nn.Sequential(nn.Linear(5, 3), nn.Dropout(0.0)),
        on_validation_end=lambda self: self.current_epoch == 2 and change(self),
    )


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("changes the weights", {"make_module": late(lambda self: self.net[0].bias.data.zero_())}),
        ("changes the weights", {"make_module": late(lambda self: self.net[0].bias.requires_grad_(False))}),
        ("within an epoch", {"trainer": {"val_check_interval": 0.5, "callbacks": [stopper()]}}),
        ("in steps", {"trainer": {"max_steps": 6, "callbacks": [stopper()]}}),
    ],
)
def test_a_validation_that_cannot_be_followed_gets_plain_fits(reason, options, caplog):
    assert_same_bank(*both_ways(data=Blobs(), **options))
    assert reason in caplog.text


@pytest.mark.parametrize("in_memory", [True, False])
def test_subsets_of_unequal_size_stack(in_memory):
    subsets = [range(20), range(3, 26), range(10, 32), range(40), range(64, 26, -1)]
    # A string keeps the batches out of memory and out of the cache.
    data = loader(
        65,
        shuffle=True,
        **{} if in_memory else {"collate_fn": lambda rows: [*map(torch.stack, zip(*rows, strict=True)), "text"]},
    )
    stacked, plain = both_ways(make_module=toy(normed), data=data, subsets=list(map(list, subsets)), size=5)
    assert [stacked.history(*fit).stack for fit in stacked.fits] == [3, 3, 3, 2, 2]
    assert_same_bank(stacked, plain, tolerance=1e-8)
