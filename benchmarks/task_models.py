"""A small model on real data for each task, and the label errors that are planted in that data.

Samples are (inputs, labels) tensors, so that the peers can take the same networks and data.
"""

import gzip
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.models import LanguageModel

WORDS, LENGTH, VOID = 1000, 32, 11
Pair = tuple[Tensor, Tensor]


class Module(LightningModule):
    def __init__(self, make_net: Callable[[], nn.Module], kind: str, lr: float) -> None:
        super().__init__()
        self.net, self.kind, self.lr = make_net(), kind, lr

    def training_step(self, batch: Pair, batch_idx: int) -> Tensor:
        return loss_of(self.kind, self.net(batch[0]), batch[1])

    def validation_step(self, batch: Pair, batch_idx: int) -> None:
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), self.lr)
        return [optimizer], [torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, self.trainer.max_epochs)]


def loss_of(kind: str, outputs: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    if kind == "regression":
        return F.mse_loss(outputs, labels, reduction=reduction)
    if kind == "multilabel":
        return F.binary_cross_entropy_with_logits(outputs, labels, reduction=reduction)
    if kind == "pixels":
        return F.cross_entropy(outputs, labels, ignore_index=VOID, reduction=reduction)
    return F.cross_entropy(outputs.flatten(0, 1), labels.flatten(), reduction=reduction)


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, outputs))


class Tagger(nn.Module):
    """It sees each word with its two neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, 16), mlp(48, 3)
        nn.init.normal_(self.words.weight, std=0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        words = F.pad(self.words(tokens), (0, 0, 1, 1))
        return self.head(torch.cat([words[:, :-2], words[:, 1:-1], words[:, 2:]], dim=-1))


class UNet(nn.Module):
    def __init__(self, width: int = 8, depth: int = 1) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            sizes = zip([inputs] + [outputs] * (depth - 1), [outputs] * depth, strict=True)
            return nn.Sequential(*(one for size in sizes for one in (nn.Conv2d(*size, 3, padding=1), nn.ReLU())))

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width), block(2 * width, 2 * width)])
        self.up = nn.ModuleList([block(4 * width, width), block(2 * width, width)])
        self.head = nn.Conv2d(width, VOID, 1)

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.down[0](images)]
        for block in self.down[1:]:
            levels.append(block(F.max_pool2d(levels[-1], 2)))
        hidden = levels.pop()
        for block in self.up:
            hidden = block(torch.cat([F.interpolate(hidden, scale_factor=2), levels.pop()], dim=1))
        return self.head(hidden)


def wikitext(data: Path, split: str) -> str:
    return gzip.decompress((data / f"wikitext2/{split}.txt.gz").read_bytes()).decode()


@cache
def _words(data: Path) -> tuple[Tensor, Tensor]:
    """In lower case, with the case that each had: lower, capitalised or neither."""
    words = wikitext(data, "valid").split()
    numbers = {word: n for n, (word, _) in enumerate(Counter(map(str.lower, words)).most_common(WORDS))}
    tokens = torch.tensor([numbers.get(word.lower(), numbers["<unk>"]) for word in words])
    cases = torch.tensor([0 if word.islower() else 1 if word.istitle() else 2 for word in words])
    return tokens.unfold(0, LENGTH + 1, LENGTH + 1), cases.unfold(0, LENGTH + 1, LENGTH + 1)


def passages(data: Path, features: Path) -> Pair:
    return _words(data)[0][:, :-1], _words(data)[0][:, 1:]


def cased_words(data: Path, features: Path) -> Pair:
    return _words(data)


def housing(data: Path, features: Path) -> Pair:
    table = pd.read_csv(data / "california-housing/housing.csv.gz").dropna().drop(columns="ocean_proximity")
    counts = ["total_rooms", "total_bedrooms", "population", "households"]
    table[counts] = np.log(table[counts])
    values = torch.tensor(((table - table.mean()) / table.std()).to_numpy(), dtype=torch.float32)
    return values[:, :-1], values[:, -1:]


def emotions(data: Path, features: Path) -> Pair:
    """4,000 comments, as a sentence encoder sees them."""
    table, path = pd.read_csv(data / "goemotions/train.csv.gz", nrows=4000), features / "goemotions_minilm.npy"
    if not path.exists():
        from transformers import AutoModel, AutoTokenizer

        name, order, parts = "sentence-transformers/all-MiniLM-L6-v2", table["text"].str.len().argsort(), []
        tokenizer, encoder = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
        for rows in np.array_split(order.to_numpy(), 80):
            batch = tokenizer(table["text"][rows].tolist(), padding=True, return_tensors="pt")
            with torch.no_grad():
                parts.append((encoder(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1))
        features.mkdir(parents=True, exist_ok=True)
        np.save(path, F.normalize(torch.cat(parts)).numpy()[np.argsort(order.to_numpy())])
    labels = torch.tensor(table["labels"].str.get_dummies(" ").to_numpy(), dtype=torch.float32)
    return 10 * torch.from_numpy(np.load(path)), labels


def camvid(data: Path, features: Path, step: int = 3) -> Pair:
    arrays, splits = np.load(data / "camvid/camvid.npz"), ("train", "val", "test")
    images, masks = (
        torch.from_numpy(np.concatenate([arrays[f"{one}_{part}"] for one in splits])) for part in ("images", "masks")
    )
    images = F.avg_pool2d(images.permute(0, 3, 1, 2) / 64 - 1.5, step).contiguous()
    return images, masks[:, step // 2 :: step, step // 2 :: step].long()


def another_tag(inputs: Tensor, labels: Tensor, rng: np.random.Generator) -> None:
    place = rng.integers(len(labels))
    labels[place] = (labels[place] + rng.integers(1, 3)) % 3


def shuffled_half(inputs: Tensor, labels: Tensor, rng: np.random.Generator) -> None:
    half = LENGTH // 2
    labels[half:] = labels[half + rng.permutation(half)]
    inputs[1:] = labels[:-1]


def another_value(inputs: Tensor, labels: Tensor, rng: np.random.Generator) -> None:
    labels += rng.choice([-1, 1]) * rng.uniform(0.5, 3)


def flipped_label(inputs: Tensor, labels: Tensor, rng: np.random.Generator) -> None:
    """Half of the time one that is there goes, and otherwise one is added."""
    column = rng.choice(np.flatnonzero(labels.numpy() == rng.integers(2)))
    labels[column] = 1 - labels[column]


def faulty_mask(inputs: Tensor, labels: Tensor, rng: np.random.Generator) -> None:
    """Two of its classes are swapped, one is painted over by the commonest, or the whole mask is shifted."""
    areas, fault = labels[labels != VOID].bincount(), rng.integers(3)
    first, second = rng.choice(areas.argsort(descending=True)[1:5].numpy(), 2, replace=False).tolist()
    if fault == 0:
        labels.copy_(labels.where(labels != first, second).where(labels != second, first))
    elif fault == 1:
        labels[labels == first] = areas.argmax()
    else:
        labels.copy_(labels.roll((3, 3), (0, 1)))


@dataclass(frozen=True)
class Setting:
    kind: str
    read: Callable[[Path, Path], Pair]
    make_net: Callable[[], nn.Module]
    plant: Callable[[Tensor, Tensor, np.random.Generator], None]
    samples: int
    batch_size: int
    epochs: int
    lr: float = 0.01

    @property
    def make_module(self) -> Callable[[], Module]:
        return partial(Module, self.make_net, self.kind, self.lr)


SETTINGS = {
    "language": Setting("tokens", passages, partial(LanguageModel, WORDS, LENGTH), shuffled_half, 400, 32, 6),
    "tagging": Setting("tokens", cased_words, Tagger, another_tag, 600, 32, 5),
    "multilabel": Setting("multilabel", emotions, partial(mlp, 384, 28), flipped_label, 2000, 100, 8),
    "regression": Setting("regression", housing, partial(mlp, 8, 1), another_value, 2000, 100, 15),
    "segmentation": Setting("pixels", camvid, UNet, faulty_mask, 200, 10, 10),
}
