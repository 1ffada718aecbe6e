"""One job for each kind of recipe. Their banks are under stored/recipes, so nothing here may change what they train."""

from functools import partial

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, GradientAccumulationScheduler, ModelCheckpoint
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset, WeightedRandomSampler

from lit_attrib import SubsetRetrainLoop, retrain_subset

INPUTS = (torch.arange(96.0).view(48, 2) * 5 % 11 - 5) / 4
LABELS = (INPUTS.sum(dim=1) + torch.arange(48) % 5 / 2 > 1).long()
TRAIN, HELD_OUT = TensorDataset(INPUTS[:32], LABELS[:32]), TensorDataset(INPUTS[32:], LABELS[32:])


class Small(LightningModule):
    def __init__(self, dropout=0.0, schedule=None):
        super().__init__()
        self.net, self.schedule = (
            nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Dropout(dropout), nn.Linear(6, 2)),
            schedule,
        )

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.2, momentum=0.5)
        if self.schedule is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": self.schedule(optimizer), "monitor": "val_loss"}}


class Logging(Small):
    """Its validation hook changes nothing, so a bank that skipped it is right."""

    def on_validation_epoch_end(self):
        self.log("epoch_seen", float(self.current_epoch))


class Decaying(Small):
    """Its validation hook steers training, so a bank that skipped it is wrong."""

    def on_validation_epoch_end(self):
        self.trainer.optimizers[0].param_groups[0]["lr"] *= 0.1


def loop(path, make_module=Small, data=None, callbacks=list, **options):
    def make_trainer(**overrides):
        return Trainer(max_epochs=3, callbacks=callbacks(), **overrides)

    options = {"num_subsets": 2, "runs_per_subset": 1, "devices": 1, "stack": 1, "accelerator": "cpu"} | options
    data = DataLoader(TRAIN, 8, shuffle=True) if data is None else data
    return SubsetRetrainLoop(make_module, data, path, make_trainer=make_trainer, **options)


def train(loader, epochs):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(epochs):
        for inputs, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
    return model


def plain_function(path, num_subsets=2):
    return retrain_subset(train, path, 0.5, 2, num_subsets, 1, dataloader=DataLoader(TRAIN, 8, shuffle=True), devices=1)


VALIDATED = {"val_loader": DataLoader(HELD_OUT, 8)}
LOOPS = {
    "weighted": partial(loop, data=DataLoader(TRAIN, 8, sampler=WeightedRandomSampler(1 + 2 * LABELS[:32], 32))),
    "groups": partial(loop, groups=[row // 3 for row in range(32)]),
    "given": partial(loop, subsets=[list(range(16)), list(range(10, 30))]),
    "own_loader": partial(loop, make_loader=lambda rows: DataLoader(Subset(TRAIN, rows), 4)),
    "stacked_dropout": partial(loop, make_module=partial(Small, 0.2), stack=2),
    "accumulation": partial(loop, callbacks=lambda: [GradientAccumulationScheduler({1: 2})], stack=2),
    "best": partial(
        loop,
        callbacks=lambda: [EarlyStopping("val_loss", min_delta=0.01), ModelCheckpoint(monitor="val_loss")],
        weights="best",
        **VALIDATED,
    ),
    "schedule": partial(loop, make_module=partial(Small, 0.0, partial(torch.optim.lr_scheduler.StepLR, step_size=1))),
    "plateau": partial(loop, make_module=partial(Small, 0.0, torch.optim.lr_scheduler.ReduceLROnPlateau), **VALIDATED),
    "idle_hook": partial(loop, make_module=Logging, **VALIDATED),
}
SKIPPED_HOOK = partial(loop, make_module=Decaying, **VALIDATED)


def extra_models_and_proof(path):
    """Blame trains the extra models, and its proof three banks more."""
    from lit_attrib import blame

    torch.manual_seed(0)
    data = DataLoader(TRAIN, 8, shuffle=True)
    ranked = torch.arange(32.0)[:, None].expand(32, 16) - 40

    def attributor(problem):
        list(problem.subset_models(2))
        return ranked

    return blame(Small(), data, DataLoader(HELD_OUT, 8), loop(path), attributor=attributor).prove(remove=2, runs=2)
