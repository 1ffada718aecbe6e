"""Plant wrong targets in a regression's data, find and mend them, and prove the gain."""

from functools import partial

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from sklearn.datasets import make_friedman1
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import lit_attrib


class Regressor(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, 32), nn.Tanh(), nn.Linear(32, 1))

    def training_step(self, batch, batch_idx):
        return F.mse_loss(self.net(batch[0]).squeeze(1), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.03)


seed_everything(0)
x, y = (torch.tensor(array, dtype=torch.float32) for array in make_friedman1(800, noise=0.5, random_state=0))
x, y = 3 * (x - 0.5), (y - y.mean()) / y.std()
y[:40] += 5  # the wrong targets
train = DataLoader(TensorDataset(x[:600], y[:600]), 100, shuffle=True)
test = DataLoader(TensorDataset(x[600:], y[600:]), 100)

loop = lit_attrib.SubsetRetrainLoop(Regressor, train, "runs/regression", make_trainer=partial(Trainer, max_epochs=10))
edits = lit_attrib.curate(loop, splits=2)
print(edits.frame[["index", "action", "label", "suggested", "p_wrong"]].head())
print(lit_attrib.verify(loop, edits, test, runs=3))
