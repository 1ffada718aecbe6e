"""A text classifier with dict batches, from sentences to an LDS.

It needs no download: the task is to tell from a function's one-line summary which part of SciPy it belongs to.
"""

import re
import zlib
from functools import partial

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer, seed_everything
from scipy import linalg, signal, special, stats
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, random_split

from lit_attrib import SubsetRetrainLoop, attribute, ground_truth, lds

PACKAGES, VOCABULARY, LENGTH = [linalg, signal, special, stats], 1024, 12


def encode(text, label):
    words = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in re.findall(r"[a-z]+", text.lower())]
    return {"text": text, "input_ids": torch.tensor((words + [0] * LENGTH)[:LENGTH]), "labels": label}


class Summaries(LightningDataModule):
    def setup(self, stage):
        samples = []
        for label, package in enumerate(PACKAGES):
            for name in sorted(package.__all__):
                lines = (getattr(package, name).__doc__ or "").splitlines()
                summaries = [line.strip() for line in lines if len(line.split()) > 3 and "(" not in line]
                samples += [encode(text, label) for text in summaries[:1]]
        self.train, self.test = random_split(samples, [0.9, 0.1], torch.Generator().manual_seed(0))

    def train_dataloader(self):
        return DataLoader(self.train, 32, shuffle=True)

    def test_dataloader(self):
        return DataLoader(self.test, 128)


class BagOfWords(LightningModule):
    def __init__(self):
        super().__init__()
        self.votes = nn.Embedding(VOCABULARY, len(PACKAGES), padding_idx=0)
        nn.init.zeros_(self.votes.weight)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.votes(batch["input_ids"]).sum(dim=1), batch["labels"])
        self.log("loss", loss, batch_size=len(batch["text"]))
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


seed_everything(0)
data, module = Summaries(), BagOfWords()
make_trainer = partial(Trainer, max_epochs=8, logger=False, enable_checkpointing=False, enable_progress_bar=False)
make_trainer().fit(module, data)

loop = SubsetRetrainLoop(BagOfWords, data, "runs/text", make_trainer=make_trainer, num_subsets=40, runs_per_subset=2)
truth = ground_truth(loop.run(), BagOfWords(), data)
scores = attribute("influence", module, data, data, loop=loop, extra_models=2)

query = int(truth.values.mean(dim=(0, 1)).argmin())
print("The hardest query:", data.test[query]["text"])
print("Its most harmful training sample:", data.train[int(scores.values[:, query].argmin())]["text"])
result = lds(scores, truth)
print(f"LDS {result.mean:.2f}, ceiling {result.ceiling:.2f}")
