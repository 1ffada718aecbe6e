"""From your own LightningModule to an LDS: 200 retrained models on scikit-learn's 8 x 8 digits."""

from functools import partial

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.classification import MulticlassAccuracy

from lit_attrib import SubsetRetrainLoop, attribute, ground_truth, lds


class Digits(LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 10))
        self.accuracy = MulticlassAccuracy(10)

    def training_step(self, batch, batch_idx):
        pixels, labels = batch
        logits = self.net(pixels)
        self.log("accuracy", self.accuracy(logits, labels))
        return F.cross_entropy(logits, labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


seed_everything(0)
pixels, labels = load_digits(return_X_y=True)
train_set, query_set = random_split(TensorDataset(torch.tensor(pixels / 16).float(), torch.tensor(labels)), [0.9, 0.1])
train, queries = DataLoader(train_set, 64, shuffle=True), DataLoader(query_set, 256)
make_trainer = partial(Trainer, max_epochs=15, logger=False, enable_checkpointing=False, enable_progress_bar=False)

module = Digits()
make_trainer().fit(module, train)

loop = SubsetRetrainLoop(Digits, train, "runs/digits", make_trainer=make_trainer, num_subsets=40)
truth = ground_truth(loop.run(), Digits(), queries)
result = lds(attribute("influence", module, train, queries, loop=loop), truth)
low, high = result.interval
print(f"LDS {result.mean:.2f}, 95% interval {low:.2f} to {high:.2f}, ceiling {result.ceiling:.2f}")
