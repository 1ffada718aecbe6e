"""Which images does a linear probe on a frozen ResNet-50 rely on? From a folder per class to an LDS.

    python examples/linear_probe.py cifar10/train cifar10/test

The backbone stays inside the module. The loop finds that it is frozen, and stores it once.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from transformers import AutoModel

from lit_attrib import SubsetRetrainLoop, attribute, ground_truth, lds

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("train", type=Path)
parser.add_argument("test", type=Path)
parser.add_argument("--backbone", default="microsoft/resnet-50")
parser.add_argument("--subsets", type=int, default=30)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

backbone = AutoModel.from_pretrained(args.backbone).requires_grad_(False).eval()
classes = sorted(folder.name for folder in args.train.iterdir() if folder.is_dir())


def images(root, per_class):
    def pixels(path):
        with Image.open(path) as image:
            scaled = np.asarray(image.convert("RGB").resize((32, 32))) / 255
        return torch.tensor((scaled - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(2, 0, 1)

    return [
        (pixels(path), k) for k, name in enumerate(classes) for path in sorted((root / name).glob("[!.]*"))[:per_class]
    ]


class Probe(LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(backbone.config.hidden_sizes[-1], len(classes))

    def training_step(self, batch, batch_idx):
        features = self.backbone(batch[0]).pooler_output.flatten(1)
        return F.cross_entropy(self.head(F.layer_norm(features, features.shape[1:])), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), lr=0.01)


seed_everything(0)
train, queries = DataLoader(images(args.train, 30), 30, shuffle=True), DataLoader(images(args.test, 5), 50)
make_trainer = partial(Trainer, max_epochs=args.epochs, logger=False, enable_checkpointing=False)
module = Probe()
make_trainer().fit(module, train)

loop = SubsetRetrainLoop(
    Probe, train, "runs/probe", make_trainer=make_trainer, num_subsets=args.subsets, runs_per_subset=2
)
truth = ground_truth(loop.run(), Probe(), queries)
result = lds(attribute("influence", module, train, queries, loop=loop, parameters="head"), truth)
low, high = result.interval
print(f"LDS {result.mean:.2f}, 95% interval {low:.2f} to {high:.2f}, ceiling {result.ceiling:.2f}")
