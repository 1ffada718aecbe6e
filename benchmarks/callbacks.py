"""What the callbacks cost.

    python benchmarks/callbacks.py [overhead] [peer] [scale]

overhead  Validation of a CNN over 10,000 images with and without Diagnostics, and the figures' cost apart.
peer      The same measures from our callbacks and from torchmetrics.
scale     Time and added memory as samples and classes grow, each in a fresh process.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from measuring import in_fresh_process, peak_megabytes
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchmetrics import MetricCollection
from torchmetrics import classification as tm

from lit_attrib import CalibrationMonitor, ClassificationMonitor, ConfusionMonitor, Diagnostics
from lit_attrib.isolation import quiet_lightning


class Model(LightningModule):
    def __init__(self, net: nn.Module, metrics: MetricCollection | None = None) -> None:
        super().__init__()
        self.net, self.metrics = net, metrics

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        logits = self.net(batch[0])
        self.log("loss", F.cross_entropy(logits, batch[1]))
        if self.metrics is not None:
            self.metrics.update(logits, batch[1])

    def on_validation_epoch_end(self) -> None:
        if self.metrics is not None:
            self.metrics.compute()


def timed(kind: type, **options: Any) -> Any:
    """A callback that keeps the time it spends drawing."""

    class Timed(kind):
        drawing = 0.0

        def _draw_passes(self, trainer: Trainer) -> None:
            start = time.perf_counter()
            super()._draw_passes(trainer)
            self.drawing += time.perf_counter() - start

    return Timed(**options)


def validate(module: LightningModule, loader: DataLoader, *callbacks: Any) -> tuple[float, float]:
    """Seconds without the figures, and seconds for them."""
    with tempfile.TemporaryDirectory() as folder, quiet_lightning():
        options = {"logger": False, "enable_progress_bar": False, "default_root_dir": folder}
        trainer = Trainer(callbacks=list(callbacks), accelerator="cpu", **options)
        start = time.perf_counter()
        trainer.validate(module, loader, verbose=False)
        drawing = sum(callback.drawing for callback in callbacks)
        return time.perf_counter() - start - drawing, drawing


def in_turn(rounds: int, *sides: Callable[[], tuple[float, float]]) -> list[list[tuple[float, float]]]:
    """Alternating, after one round to warm up, so that a busy machine slows all sides alike."""
    return [[side() for side in sides] for _ in range(rounds + 1)][1:]


def overhead() -> None:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    from lit_attrib.models import CNN

    cifar = nn.Sequential(*block(3, 32), *block(32, 64), *block(64, 128), nn.Flatten(), nn.Linear(2048, 10))
    for name, net, shape in [("3-block CIFAR CNN", cifar, (3, 32, 32)), ("2-layer MNIST CNN", CNN().net, (1, 28, 28))]:
        images = torch.randn(10_000, *shape)
        with torch.no_grad():
            labels = torch.cat([net.eval()(part).argmax(dim=1) for part in images.split(500)])
        labels[::10] = (labels[::10] + 1) % 10  # 90% correct
        module, loader = Model(net), DataLoader(TensorDataset(images, labels), 128)
        rounds = in_turn(
            15, partial(validate, module, loader), lambda m=module, d=loader: validate(m, d, timed(Diagnostics))
        )
        # The fastest of each, because a shared machine's noise is larger than the difference, and only adds time.
        plain, watched = (min(times[side][0] for times in rounds) for side in (0, 1))
        added = watched - plain
        figures = median(drawing for _, (_, drawing) in rounds)
        print(f"{name}: {plain:.2f} s, and Diagnostics {added:.3f} s = {added / plain:.1%}; figures {figures:.2f} s")


def peer() -> None:
    def theirs(classes: int) -> MetricCollection:
        kinds = [tm.MulticlassPrecision, tm.MulticlassRecall, tm.MulticlassF1Score, tm.MulticlassAUROC]
        kinds += [tm.MulticlassAveragePrecision, tm.MulticlassConfusionMatrix, tm.MulticlassAccuracy]
        errors = {norm: tm.MulticlassCalibrationError(classes, norm=norm) for norm in ("l1", "l2", "max")}
        return MetricCollection({kind.__name__: kind(classes) for kind in kinds} | errors)

    for samples, classes in [(10_000, 10), (20_000, 1000)]:
        loader = DataLoader(Logits(samples, classes, 128), batch_size=None)
        rounds = in_turn(
            5,
            partial(validate, Model(nn.Identity()), loader),
            lambda d=loader: validate(
                Model(nn.Identity()), d, *map(timed, [CalibrationMonitor, ClassificationMonitor, ConfusionMonitor])
            ),
            lambda d=loader, c=classes: validate(Model(nn.Identity(), theirs(c)), d),
        )
        ours, others = (median(times[side][0] - times[0][0] for times in rounds) for side in (1, 2))
        print(f"{samples:,} x {classes}: ours add {ours:.3f} s, torchmetrics {others:.3f} s: {ours / others:.2f}x")


class Logits(IterableDataset):
    """Batches from a model that is mostly right, made on the fly so that they take no memory."""

    def __init__(self, samples: int, classes: int, batch_size: int) -> None:
        self.samples, self.classes, self.batch_size = samples, classes, batch_size

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        generator = torch.Generator().manual_seed(0)
        for _ in range(self.samples // self.batch_size):
            labels = torch.randint(self.classes, (self.batch_size,), generator=generator)
            logits = 2 * torch.randn(self.batch_size, self.classes, generator=generator)
            logits[range(self.batch_size), labels] += 5 + math.log(self.classes) / 2
            yield logits, labels


def one_size(samples: int, classes: int) -> tuple[float, float, float]:
    loader = DataLoader(Logits(samples, classes, 500), batch_size=None)
    plain, _ = validate(Model(nn.Identity()), loader)
    before = peak_megabytes()
    seconds, drawing = validate(Model(nn.Identity()), loader, timed(Diagnostics))
    return seconds - plain, drawing, peak_megabytes() - before


def scale() -> None:
    for size in [(12_500, 1000), (50_000, 1000), (250_000, 10), (1_000_000, 10)]:
        seconds, drawing, megabytes = in_fresh_process(one_size, *size)
        print(f"{size[0]:,} x {size[1]}: adds {seconds:.1f} s and {megabytes:.0f} MB; figures {drawing:.1f} s")


if __name__ == "__main__":
    parts = {"overhead": overhead, "peer": peer, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for part in parser.parse_args().parts:
        parts[part]()
