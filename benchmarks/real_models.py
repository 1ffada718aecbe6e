"""Time the loop on unchanged modules of the kinds that people have, beside the best that can be done without its help.

    python benchmarks/real_models.py dinov2 augmented jpeg --cifar DIR     # DIR/train/<class>/*.jpg, and DIR/test
    python benchmarks/real_models.py minilm --trec DIR                     # DIR/train.csv.gz, and test.csv.gz
    python benchmarks/real_models.py template plain

Each side is a fresh process, timed from start to exit. Plain fits are timed on a few models, and extrapolated.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchmetrics import Accuracy, MaxMetric, MeanMetric

from lit_attrib import SubsetRetrainLoop, audit
from lit_attrib.data import MNIST5k
from lit_attrib.isolation import quiet_lightning
from lit_attrib.retrain.data import TrainingData

RUNS = 5
MEAN, STD = torch.tensor([0.485, 0.456, 0.406])[:, None, None], torch.tensor([0.229, 0.224, 0.225])[:, None, None]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Pictures(Dataset):
    def __init__(self, root: Path, per_class: int, size: int, augmented: bool = False) -> None:
        folders = sorted(path for path in root.iterdir() if path.is_dir())
        self.samples = [(path, k) for k, one in enumerate(folders) for path in sorted(one.glob("*.jpg"))[:per_class]]
        self.size, self.augmented = size, augmented

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self.samples[index]
        with Image.open(path) as file:
            image = file.convert("RGB")
        if self.augmented:
            left, top = torch.randint(5, (2,)).tolist()
            image = image.crop((left, top, left + 28, top + 28))
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if torch.rand(()) < 0.5 else image
        pixels = torch.from_numpy(np.array(image.resize((self.size, self.size), Image.Resampling.BICUBIC)))
        return (pixels.permute(2, 0, 1) / 255 - MEAN) / STD, label


class Head(LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(384, classes)

    def features(self, inputs: Any) -> Tensor:
        return inputs

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return F.cross_entropy(self.head(self.features(batch[0])), batch[1])

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.head.parameters(), 1e-3)


class Pretrained(Head):
    def __init__(self, name: str, classes: int) -> None:
        from transformers import AutoModel
        from transformers.utils import logging

        super().__init__(classes)
        logging.disable_progress_bar()
        self.backbone = AutoModel.from_pretrained(name).requires_grad_(False)

    def features(self, inputs: Any) -> Tensor:
        if isinstance(inputs, Tensor):
            return self.backbone(inputs).last_hidden_state[:, 0]
        hidden = self.backbone(**inputs).last_hidden_state
        mask = inputs["attention_mask"].unsqueeze(-1).expand(hidden.size()).float()
        return (hidden * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1e-9)


class SmallCNN(Head):
    def __init__(self) -> None:
        super().__init__(10)
        convolutions = nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
        self.head = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(1152, 10))


class Template(LightningModule):
    """The habits of lightning-hydra-template's MNIST module."""

    def __init__(self) -> None:
        super().__init__()
        sizes = [(784, 64), (64, 128), (128, 64)]
        blocks = [layer for a, b in sizes for layer in (nn.Linear(a, b), nn.BatchNorm1d(b), nn.ReLU())]
        self.net = nn.Sequential(nn.Flatten(), *blocks, nn.Linear(64, 10))
        self.accuracies = nn.ModuleDict({f"{part}_": Accuracy("multiclass", num_classes=10) for part in ("fit", "val")})
        self.losses, self.best = nn.ModuleDict({part: MeanMetric() for part in self.accuracies}), MaxMetric()

    def step(self, batch: Any, part: str) -> Tensor:
        loss = F.cross_entropy(logits := self.net(batch[0]), batch[1])
        self.losses[part](loss)
        self.accuracies[part](logits.argmax(dim=1), batch[1])
        self.log(f"{part}loss", self.losses[part], on_step=False, on_epoch=True)
        self.log(f"{part}acc", self.accuracies[part], on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self.step(batch, "fit_")

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.step(batch, "val_")

    def on_validation_epoch_end(self) -> None:
        self.best(self.accuracies["val_"].compute())
        self.log("val_best", self.best.compute())

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = torch.optim.Adam(self.parameters(), 1e-3)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "monitor": "val_loss"}}


def frozen(args: argparse.Namespace, loop: Any) -> None:
    """A bank and its audit, by the unchanged module or on features that are cached by hand."""
    if args.name == "minilm":
        from transformers import AutoTokenizer

        tokenizer, make_module = AutoTokenizer.from_pretrained(MINILM), partial(Pretrained, MINILM, 6)

        def collate(rows: list[tuple[str, int]]) -> tuple[Any, Tensor]:
            texts, labels = zip(*rows, strict=True)
            return tokenizer(list(texts), padding=True, return_tensors="pt"), torch.tensor(labels)

        frames = [pd.read_csv(args.trec / f"{split}.csv.gz") for split in ("train", "test")]
        rows = [
            list(zip(frame.text, frame.label.astype("category").cat.codes.tolist(), strict=True)) for frame in frames
        ]
        train, test = (DataLoader(own, 32, shuffle=own is rows[0], collate_fn=collate) for own in rows)
    else:
        make_module = partial(Pretrained, "facebook/dinov2-small", 10)
        train = DataLoader(Pictures(args.cifar / "train", 150, args.size), 32, shuffle=True)
        test = DataLoader(Pictures(args.cifar / "test", 10, args.size), 32)
    if args.side == "peer":
        module = make_module()
        with torch.no_grad():
            columns = [zip(*((module.features(x), y) for x, y in own), strict=True) for own in (train, test)]
        train, test = (
            DataLoader(TensorDataset(*map(torch.cat, own)), 32, shuffle=own is columns[0]) for own in columns
        )
        make_module = partial(Head, module.head.out_features)
    bank = loop(make_module, train, make_trainer=partial(Trainer, max_epochs=10)).run()
    audit(bank, make_module(), train, test)


def ordinary(args: argparse.Namespace, loop: Any) -> None:
    options: dict[str, Any] = {"make_trainer": partial(Trainer, max_epochs=args.epochs or 10)}
    if args.name == "template":
        (data := MNIST5k(batch_size=64)).setup("fit")
        callbacks = [EarlyStopping("val_acc", mode="max", patience=5), ModelCheckpoint(monitor="val_acc", mode="max")]
        options = {"make_trainer": partial(Trainer, max_epochs=30, callbacks=callbacks), "weights": "best"}
        make_module, train = Template, data
    elif args.name == "jpeg":
        make_module, train = SmallCNN, DataLoader(Pictures(args.cifar / "train", 400, 32, True), 64, shuffle=True)
    else:
        make_module = partial(Pretrained, "facebook/dinov2-small", 10)
        train = DataLoader(Pictures(args.cifar / "train", 150, args.size, True), 32, shuffle=True)
    if args.side == "ours":
        loop(make_module, train, **options).run()
        return
    # Plain fits that each draw and decode their own augmentation.
    with mock.patch.object(TrainingData, "with_shared_augmentation", lambda self: self):
        plain = loop(make_module, train, stack=1, num_subsets=FEW[args.name], runs_per_subset=1, **options)
        _ = plain.recipe
    start = time.perf_counter()
    plain.run()
    print(time.perf_counter() - start)


def plain_cost(fits: int = 6) -> None:
    """What the loop adds to a fit that it cannot stack, with one thread. The two take turns."""
    (data := MNIST5k()).setup("fit")
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    make_trainer = partial(Trainer, max_epochs=10, limit_val_batches=0, accelerator="cpu", **quiet)
    torch.set_num_threads(1)

    def make_module() -> Head:
        (module := Head(10)).head = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
        return module

    def by_hand(folder: str) -> None:
        for _ in range(fits):
            half = Subset(data.train_set, torch.randperm(len(data.train_set))[::2].tolist())
            make_trainer().fit(make_module(), DataLoader(half, 64, shuffle=True))

    def by_loop(folder: str) -> None:
        options = {"num_subsets": fits, "runs_per_subset": 1, "stack": 1, "devices": 1, "accelerator": "cpu"}
        train = DataLoader(data.train_set, 64, shuffle=True)
        SubsetRetrainLoop(make_module, train, folder, make_trainer=make_trainer, **options).run()

    taken: dict[Any, list[float]] = {by_hand: [], by_loop: []}
    for side in [*taken] * 2:
        with tempfile.TemporaryDirectory() as folder, quiet_lightning():
            start = time.perf_counter()
            side(folder)
            taken[side].append(time.perf_counter() - start)
    peer, ours = map(min, taken.values())
    print(f"plain, {fits} models: ours {ours:.1f} s, Trainer.fit {peer:.1f} s: {ours / peer:.2f}x as long")


FEW = {"template": 20, "jpeg": 8, "augmented": 2}  # plain fits to time
SUBSETS = {"dinov2": 100, "minilm": 100, "template": 100, "jpeg": 40, "augmented": 100}


def seconds_of(side: str, name: str, subsets: int) -> float:
    command = [sys.executable, *sys.argv, f"--side={side}", f"--name={name}"]
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds = time.perf_counter() - start
    if side == "peer" and name in FEW:
        seconds += float(output.split()[-1]) * (subsets * RUNS / FEW[name] - 1)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=[*SUBSETS, "plain"])
    parser.add_argument("--cifar", type=Path)
    parser.add_argument("--trec", type=Path)
    parser.add_argument("--size", type=int, default=112, help="pixels for DINOv2")
    parser.add_argument("--epochs", type=int, help="for augmented and jpeg")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--name", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        with tempfile.TemporaryDirectory() as folder:
            shape = {"dirpath": folder, "num_subsets": SUBSETS[args.name], "runs_per_subset": RUNS}
            (ordinary if args.name in FEW else frozen)(args, partial(SubsetRetrainLoop, **shape))
    for name in () if args.side else args.names:
        if name == "plain":
            plain_cost()
            continue
        ours, peer = (seconds_of(side, name, SUBSETS[name]) for side in ("ours", "peer"))
        beside = f"plain fits {peer:.0f} s: {peer / ours:.1f}x as fast" if name in FEW else ""
        beside = beside or f"features cached by hand {peer:.0f} s: {ours / peer:.2f}x as long"
        print(f"{name}, {SUBSETS[name] * RUNS} models: ours {ours:.0f} s, {beside}", flush=True)
