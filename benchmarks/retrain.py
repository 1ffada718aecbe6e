"""Time SubsetRetrainLoop beside dattri's retrain_lds, on the same recipe, data and machine.

    python benchmarks/retrain.py [logreg] [mlp] [cnn] [own] [resnet9 --cifar DIR] [--subsets 100] [--peers one-worker]

Each side is a fresh process, timed from start to exit, with the data in memory and all cores, or one GPU.
`own` compares stacked with plain fits on a module that logs and keeps metrics. dattri is installed by `make benchmark`.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

RUNS = 5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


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


def run_dattri(name: str, loader: DataLoader, bank: Path, subsets: int) -> None:
    from dattri.model_util.retrain import retrain_lds

    def train(loader: DataLoader, seed: int) -> nn.Module:
        torch.manual_seed(seed)
        net = network(name).to(DEVICE)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=RECIPES[name].momentum)
        for _ in range(RECIPES[name].epochs):
            for inputs, labels in loader:
                optimizer.zero_grad()
                F.cross_entropy(net(inputs.to(DEVICE)), labels.to(DEVICE)).backward()
                optimizer.step()
        return net

    retrain_lds(train, loader, bank, num_subsets=subsets, subset_ratio=0.5, num_runs_per_subset=RUNS, seed=0)


def run_ours(name: str, loader: DataLoader, bank: Path, subsets: int, **options: object) -> None:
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

    make_module = Own if name == "own" else lambda: Classifier(network(name), 0.01, RECIPES[name].momentum)
    mixed = name == "resnet9" and DEVICE == "cuda"
    make_trainer = partial(Trainer, max_epochs=RECIPES[name].epochs, precision="bf16-mixed" if mixed else None)
    # dattri uses one GPU, so we do too.
    options = ({"devices": 1, "workers_per_gpu": 1 + mixed} if DEVICE == "cuda" else {}) | options
    SubsetRetrainLoop(
        make_module, loader, bank, make_trainer=make_trainer, num_subsets=subsets, runs_per_subset=RUNS, **options
    ).run()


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


def measure(side: str, name: str, folder: Path, subsets: int) -> Timing:
    from lit_attrib.storage.tensors import read_tensors

    start = time.perf_counter()
    command = [sys.executable, __file__, name, f"--subsets={subsets}", f"--side={side}", f"--folder={folder}"]
    warm = float(
        subprocess.run(
            command, check=True, stdout=subprocess.PIPE, env=os.environ | {"TQDM_DISABLE": "1"}
        ).stdout.split()[-1]
    )
    seconds = time.perf_counter() - start

    net, accuracies = network(name).to(DEVICE).eval(), []
    inputs, labels = (tensor.to(DEVICE) for tensor in torch.load(folder / "data.pt", weights_only=True)["queries"])
    for path in (folder / name / side).rglob("model_weights_*.pt" if side == "dattri" else "run_*.safetensors"):
        net.load_state_dict({key.removeprefix("net."): value for key, value in read_tensors(path).items()})
        accuracies.append((net(inputs).argmax(dim=1) == labels).float().mean().item())
    assert len(accuracies) == subsets * RUNS
    return Timing(seconds, warm, sum(accuracies) / len(accuracies))


def operations_per_image(name: str, inputs: torch.Tensor) -> float:
    """The floating-point operations in the matrix products and convolutions of one training step."""
    with FlopCounterMode(display=False) as counter:
        network(name)(inputs).sum().backward()
    return counter.get_total_flops() / len(inputs)


def matmul_rate() -> float:
    """Operations per second of a large float32 product on the whole device: the best of ten."""
    matrix = torch.randn(*[8192 if DEVICE == "cuda" else 2048] * 2, device=DEVICE)
    return 2 * len(matrix) ** 3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=10))


def compare(name: str, peers: list[str] | None, subsets: int, cifar: str | None, folder: Path) -> None:
    from lit_attrib.data import CIFAR10, MNIST5k

    data = CIFAR10(cifar, ["cat", "dog"]) if name == "resnet9" else MNIST5k()
    data.setup("fit")
    torch.save({"train": data.train_set.tensors, "queries": data.query_set.tensors}, folder / "data.pt")
    ours = measure("ours", name, folder, subsets)
    images = subsets * RUNS * RECIPES[name].epochs * (len(data.train_set) // 2) / ours.whole
    rate, limit = images * operations_per_image(name, data.train_set[:8][0]), matmul_rate()
    print(
        f"{name}, {subsets * RUNS} models: ours {ours.whole:.0f} s (accuracy {ours.accuracy:.4f}), {images:,.0f} "
        f"images/s, {rate / 1e9:.0f} of {limit / 1e9:.0f} GFLOPS ({rate / limit:.0%})",
        flush=True,
    )
    for peer in peers or [RECIPES[name].peer]:
        theirs = measure(peer, name, folder, subsets)
        print(
            f"  {peer} {theirs.whole:.0f} s (accuracy {theirs.accuracy:.4f}): {theirs.whole / ours.whole:.2f}x, "
            f"warm {theirs.warm / ours.warm:.2f}x",
            flush=True,
        )


def run_side(side: str, name: str, folder: Path, subsets: int) -> None:
    dataset = TensorDataset(*torch.load(folder / "data.pt", weights_only=True)["train"])
    importlib.import_module("dattri.model_util.retrain" if side == "dattri" else "lit_attrib.retrain.loop")
    network(name).to(DEVICE)(dataset[:2][0].to(DEVICE)).sum().backward()
    start = time.perf_counter()
    SIDES[side](name, DataLoader(dataset, RECIPES[name].batch_size, shuffle=True), folder / name / side, subsets)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(RECIPES)[:-1], help=", ".join(RECIPES))
    parser.add_argument("--subsets", type=int, default=100)
    parser.add_argument("--peers", nargs="+", choices=list(SIDES)[1:])
    parser.add_argument("--cifar", help="CIFAR-10's folder, for resnet9")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in args.names:
        if args.side:
            run_side(args.side, name, args.folder, args.subsets)
        else:
            with tempfile.TemporaryDirectory() as folder:
                compare(name, args.peers, args.subsets, args.cifar, Path(folder))
