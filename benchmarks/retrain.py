"""Time SubsetRetrainLoop beside dattri's retrain_lds, on the same recipe, data and machine.

    python benchmarks/retrain.py [logreg] [mlp] [cnn] [own] [resnet9 --cifar DIR] [--subsets 100] [--peers one-worker]

Each side is a fresh process, timed from start to exit, with the data in memory and all cores, or one GPU.
`own` compares stacked with plain fits on a module that logs and keeps metrics. dattri is installed by `make benchmark`.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

RUNS = 5


class Recipe(NamedTuple):
    epochs: int
    batch_size: int
    momentum: float
    peer: str


RECIPES = {
    "logreg": Recipe(20, 32, 0.0, "dattri"),
    "mlp": Recipe(50, 64, 0.9, "dattri"),
    "cnn": Recipe(10, 64, 0.9, "dattri"),
    "own": Recipe(10, 32, 0.0, "plain"),
    "resnet9": Recipe(10, 64, 0.9, "dattri"),
}


class Case(NamedTuple):
    """One bank to train, on the data in `folder`."""

    name: str
    device: str
    subsets: int
    epochs: int
    folder: str

    @property
    def fits(self) -> int:
        return self.subsets * RUNS

    def keep(self, train: tuple[torch.Tensor, ...], queries: tuple[torch.Tensor, ...]) -> None:
        torch.save({"train": train, "queries": queries}, Path(self.folder, "data.pt"))

    def data(self, part: str) -> tuple[torch.Tensor, ...]:
        return torch.load(Path(self.folder, "data.pt"), weights_only=True)[part]

    def bank(self, side: str) -> Path:
        return Path(self.folder, self.name, side)


def best_device() -> str:
    from lit_attrib.retrain.devices import Devices

    return Devices().slots()[0].type


def network(name: str) -> nn.Module:
    """The reference networks again, so that dattri's side does not pay for importing Lightning."""
    if name == "resnet9":  # whose training dwarfs any import
        return importlib.import_module("lit_attrib.models").ResNet9().net
    hidden = partial(nn.Dropout, 0.1)
    layers = {
        "logreg": lambda: [nn.Flatten(), nn.Linear(784, 10)],
        "mlp": lambda: [
            *(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), hidden()),
            *(nn.Linear(128, 64), nn.ReLU(), hidden(), nn.Linear(64, 10)),
        ],
        "cnn": lambda: [
            *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(800, 10)),
        ],
        "own": lambda: [nn.Flatten(), nn.Linear(784, 32), nn.BatchNorm1d(32), nn.GELU(), hidden(), nn.Linear(32, 10)],
    }
    return nn.Sequential(*layers[name]())


def train_plainly(case: Case, loader: Iterable[Sequence[torch.Tensor]], seed: int) -> nn.Module:
    torch.manual_seed(seed)
    net = network(case.name).to(case.device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=RECIPES[case.name].momentum)
    for _ in range(case.epochs):
        for inputs, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(net(inputs.to(case.device)), labels.to(case.device)).backward()
            optimizer.step()
    return net


def run_dattri(case: Case, loader: DataLoader, bank: Path) -> None:
    from dattri.model_util.retrain import retrain_lds

    def train(loader: DataLoader, seed: int) -> nn.Module:  # dattri needs a function with a name
        return train_plainly(case, loader, seed)

    retrain_lds(train, loader, bank, num_subsets=case.subsets, subset_ratio=0.5, num_runs_per_subset=RUNS, seed=0)


def run_ours(case: Case, loader: DataLoader, bank: Path, **options: object) -> None:
    from lightning.pytorch import LightningModule, Trainer
    from torchmetrics.classification import MulticlassAccuracy

    from lit_attrib import SubsetRetrainLoop
    from lit_attrib.models.classifier import Classifier

    class Own(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net, self.accuracy = network("own"), MulticlassAccuracy(10)

        def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
            logits = self.net(batch[0])
            loss = F.cross_entropy(logits, batch[1])
            self.log_dict({"loss": loss, "accuracy": self.accuracy(logits, batch[1])})
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), lr=1e-3)

    name, on_gpu = case.name, case.device != "cpu"
    make_module = Own if name == "own" else lambda: Classifier(network(name), 0.01, RECIPES[name].momentum)
    mixed = name == "resnet9" and case.device == "cuda"
    make_trainer = partial(Trainer, max_epochs=case.epochs, precision="bf16-mixed" if mixed else None)
    # dattri uses one GPU, so we do too.
    options = ({"devices": 1, "workers_per_gpu": 1 + mixed} if on_gpu else {}) | options
    options |= {"accelerator": case.device, "num_subsets": case.subsets, "runs_per_subset": RUNS}
    SubsetRetrainLoop(make_module, loader, bank, make_trainer=make_trainer, **options).run()


SIDES = {
    "ours": run_ours,
    "dattri": run_dattri,
    "plain": partial(run_ours, stack=1),
    "one-worker": partial(run_ours, devices=1, workers_per_gpu=1),
}


class Timing(NamedTuple):
    whole: float  # seconds from start to exit
    warm: float  # the same, after the imports and the start of the device
    accuracy: float  # the bank's mean on the queries


def measure(side: str, case: Case, timeout: float | None = None) -> Timing:
    from lit_attrib.storage.tensors import read_tensors

    start = time.perf_counter()
    command = [sys.executable, __file__, f"--side={side}", f"--case={json.dumps(case)}"]
    quiet = os.environ | {"TQDM_DISABLE": "1"}
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=quiet, timeout=timeout).stdout
    seconds, warm = time.perf_counter() - start, float(output.split()[-1])

    net, accuracies = network(case.name).to(case.device).eval().requires_grad_(False), []
    inputs, labels = (tensor.to(case.device) for tensor in case.data("queries"))
    for path in case.bank(side).rglob("model_weights_*.pt" if side == "dattri" else "run_*.safetensors"):
        net.load_state_dict({key.removeprefix("net."): value for key, value in read_tensors(path).items()})
        accuracies.append((net(inputs).argmax(dim=1) == labels).float().mean().item())
    assert len(accuracies) == case.fits
    return Timing(seconds, warm, sum(accuracies) / len(accuracies))


def operations_per_image(name: str, inputs: torch.Tensor) -> float:
    """The floating-point operations in the matrix products and convolutions of one training step."""
    with FlopCounterMode(display=False) as counter:
        network(name)(inputs).sum().backward()
    return counter.get_total_flops() / len(inputs)


def matmul_rate(device: str) -> float:
    """Operations per second of a large float32 product on the whole device: the best of ten."""
    matrix = torch.randn(*[2048 if device == "cpu" else 8192] * 2, device=device)
    return 2 * len(matrix) ** 3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))


def extrapolated(timing: Timing, factor: float) -> Timing:
    """For `factor` times as many fits. The start of the process counts once."""
    warm = factor * timing.warm
    return Timing(timing.whole - timing.warm + warm, warm, timing.accuracy)


def compare(case: Case, peers: list[str] | None, cifar: str | None, peer_subsets: int | None) -> None:
    from lit_attrib.data import CIFAR10, MNIST5k

    name = case.name
    data = CIFAR10(cifar, ["cat", "dog"]) if name == "resnet9" else MNIST5k()
    data.setup("fit")
    case.keep(data.train_set.tensors, data.query_set.tensors)
    ours = measure("ours", case)
    images = case.fits * case.epochs * (len(data.train_set) // 2) / ours.whole
    rate, limit = images * operations_per_image(name, data.train_set[:8][0]), matmul_rate(case.device)
    print(
        f"{name}, {case.fits} models: ours {ours.whole:.0f} s (accuracy {ours.accuracy:.4f}), {images:,.0f} "
        f"images/s, {rate / 1e9:.0f} of {limit / 1e9:.0f} GFLOPS ({rate / limit:.0%})",
        flush=True,
    )
    for peer in peers or [RECIPES[name].peer]:
        few = case._replace(subsets=peer_subsets) if peer_subsets and peer == "dattri" else case
        theirs = extrapolated(measure(peer, few), case.fits / few.fits)
        print(
            f"  {peer} {theirs.whole:.0f} s (accuracy {theirs.accuracy:.4f}): {theirs.whole / ours.whole:.2f}x, "
            f"warm {theirs.warm / ours.warm:.2f}x",
            flush=True,
        )


def run_side(side: str, case: Case) -> None:
    dataset, batch_size = TensorDataset(*case.data("train")), RECIPES[case.name].batch_size
    importlib.import_module("dattri.model_util.retrain" if side == "dattri" else "lit_attrib.retrain.loop")
    # A whole step, because the first optimiser imports much, and a GPU loads each kernel on first use.
    train_plainly(case._replace(epochs=1), [dataset[:batch_size]], seed=0).cpu()
    start = time.perf_counter()
    SIDES[side](case, DataLoader(dataset, batch_size, shuffle=True), case.bank(side))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(RECIPES)[:-1], help=", ".join(RECIPES))
    parser.add_argument("--subsets", type=int, default=100)
    parser.add_argument("--peers", nargs="+", choices=list(SIDES)[1:])
    parser.add_argument("--dattri-subsets", type=int, help="time dattri on so many, and extrapolate")
    parser.add_argument("--cifar", help="CIFAR-10's folder, for resnet9")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        run_side(args.side, Case(*args.case))
    else:
        for name in args.names:
            with tempfile.TemporaryDirectory() as folder:
                case = Case(name, best_device(), args.subsets, RECIPES[name].epochs, folder)
                compare(case, args.peers, args.cifar, args.dattri_subsets)
