"""The time that error slices take, and what repair gains on real images.

    python benchmarks/slices.py speed
    python benchmarks/slices.py repair --mnist FOLDER --cifar FOLDER

speed   Slices and repair from features of the greatest width that is kept; then a whole validation, with and without
        ErrorSliceMonitor. Figures and their t-SNE are timed apart.
repair  An untrained ConvNeXt-tiny and a small trained CNN on each test set. --mnist holds the t10k IDX files, and
        --cifar holds train/<class>/ and test/<class>/.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from omegaconf import OmegaConf
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

from lit_attrib import ErrorSliceMonitor
from lit_attrib.capture.features import WIDEST
from lit_attrib.data import Images, MNIST5k
from lit_attrib.isolation import quiet_lightning
from lit_attrib.mistakes.clusters import tsne
from lit_attrib.mistakes.slices import find_slices
from lit_attrib.models import CNN, HubClassifier
from lit_attrib.models.classifier import Classifier
from lit_attrib.run import CONFIGS

SEEDS = range(5)
make_trainer = partial(
    Trainer,
    accelerator="cpu",
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)


class WithoutFigures(ErrorSliceMonitor):
    def _draw(self, *_: Any) -> None:
        pass


def seconds(job: Callable[[], Any], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return median(times)


def samples(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ten overlapping clouds, which give K-means nothing to settle on quickly. A fifth is wrong."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=count)
    features = rng.standard_normal((count, WIDEST), dtype=np.float32) + 3 * np.eye(10, WIDEST, dtype=np.float32)[labels]
    return features, labels, (labels + (rng.random(count) < 0.2)) % 10


def speed() -> None:
    print(f"First call, with scikit-learn's import: {seconds(partial(find_slices, *samples(10_000)), 1):.2f} s")
    print("samples  slices and repair (s)  per 10,000 (s)  added to a validation (s)")
    module = Classifier(nn.Linear(WIDEST, 10), 0, 0)
    for count in (10_000, 30_000, 100_000):
        arrays = samples(count)
        alone = seconds(partial(find_slices, *arrays))
        data = DataLoader(TensorDataset(*map(torch.from_numpy, arrays[:2])), 256)
        with tempfile.TemporaryDirectory() as folder:
            bare, watched = (
                seconds(partial(make_trainer(callbacks=callbacks).validate, module, data, verbose=False))
                for callbacks in ([], [WithoutFigures(dirpath=folder)])
            )
        print(f"{count:>7,}  {alone:>21.2f}  {alone * 10_000 / count:>14.2f}  {watched - bare:>25.2f}", flush=True)
    points = find_slices(*samples(10_000)).clusters.points[:1000]
    print(f"t-SNE of the map's 1,000 errors: {seconds(partial(tsne, points, 0), 1):.1f} s")


def untrained_convnext() -> LightningModule:
    config: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / "model/convnext_tiny.yaml"))
    return HubClassifier(config["name"], pretrained=False, architecture=config["architecture"])


def digits_cnn() -> LightningModule:
    module = CNN()
    make_trainer(max_epochs=10).fit(module, MNIST5k())
    return module


def cifar_cnn(train: Path) -> LightningModule:
    widths = [(3, 32), (32, 64), (64, 128)]
    blocks = [(nn.Conv2d(a, b, 3, stride=2, padding=1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in widths]
    net = nn.Sequential(*sum(blocks, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    module, data = Classifier(net, lr=0.05, momentum=0.9), Images(str(train))
    data.setup("fit")
    decoded = TensorDataset(*default_collate(list(data.test_dataloader().dataset)))
    make_trainer(max_epochs=10).fit(module, DataLoader(decoded, 64, shuffle=True))
    return module


def repair(mnist: Path, cifar: Path) -> None:
    cases = [
        ("MNIST, untrained ConvNeXt", untrained_convnext, mnist),
        ("MNIST, trained CNN", digits_cnn, mnist),
        ("CIFAR-10, untrained ConvNeXt", untrained_convnext, cifar / "test"),
        ("CIFAR-10, trained CNN", partial(cifar_cnn, cifar / "train"), cifar / "test"),
    ]
    for name, make_module, root in cases:
        seed_everything(0, verbose=False)
        monitors = [ErrorSliceMonitor(seed=seed).measuring_only() for seed in SEEDS]  # one recording serves them all
        make_trainer(callbacks=list(monitors)).test(make_module(), Images(str(root), 250), verbose=False)
        first, gains = monitors[0].result, [100 * monitor.result.repair.gain for monitor in monitors]
        mended, (low, high) = first.repair, (100 * end for end in first.repair.interval)
        print(
            f"{name}: {mended.before:.1%} to {mended.after:.1%} of {mended.samples:,}, {gains[0]:+.1f} points "
            f"({low:+.1f} to {high:+.1f}); {mended.fixed} fixed, {mended.broken} broken; {len(first.weak)} weak slices "
            f"of {len(first.slices)}; gains {min(gains):+.1f} to {max(gains):+.1f} over {len(gains)} splits",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part")
    parts.add_parser("speed")
    on_images = parts.add_parser("repair")
    for option in ("--mnist", "--cifar"):
        on_images.add_argument(option, type=Path, required=True)
    arguments = parser.parse_args()
    with quiet_lightning():
        repair(arguments.mnist, arguments.cifar) if arguments.part == "repair" else speed()


if __name__ == "__main__":
    main()
