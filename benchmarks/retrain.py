"""Time SubsetRetrainLoop beside dattri's retrain_lds, on the same recipe, data and machine.

    python benchmarks/retrain.py [logreg] [mlp] [cnn] [own] [--subsets 100]

Each side is a fresh process, timed from start to exit, with the data in memory and all cores at its disposal.
`own` compares stacked with plain fits on a module that logs and keeps metrics. dattri is installed by `make benchmark`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

RUNS = 5


class Recipe(NamedTuple):
    epochs: int
    batch_size: int
    momentum: float
    peer: str
    target: float


RECIPES = {
    "logreg": Recipe(20, 32, 0.0, "dattri", 7.0),
    "mlp": Recipe(50, 64, 0.9, "dattri", 3.5),
    "cnn": Recipe(10, 64, 0.9, "dattri", 1.8),
    "own": Recipe(10, 32, 0.0, "plain", 4.0),
}


def network(name: str) -> nn.Module:
    """The reference networks again, so that dattri's side does not pay for importing Lightning."""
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
        net = network(name)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=RECIPES[name].momentum)
        for _ in range(RECIPES[name].epochs):
            for inputs, labels in loader:
                optimizer.zero_grad()
                F.cross_entropy(net(inputs), labels).backward()
                optimizer.step()
        return net

    retrain_lds(train, loader, bank, num_subsets=subsets, subset_ratio=0.5, num_runs_per_subset=RUNS, seed=0)


def run_ours(name: str, loader: DataLoader, bank: Path, subsets: int, stack: int | str = "auto") -> None:
    from lightning.pytorch import LightningModule, Trainer
    from torchmetrics.classification import MulticlassAccuracy

    from lit_attrib import SubsetRetrainLoop
    from lit_attrib.models import Classifier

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
    make_trainer = partial(Trainer, max_epochs=RECIPES[name].epochs)
    SubsetRetrainLoop(
        make_module, loader, bank, make_trainer=make_trainer, num_subsets=subsets, runs_per_subset=RUNS, stack=stack
    ).run()


SIDES = {"dattri": run_dattri, "ours": run_ours, "plain": partial(run_ours, stack=1)}


def measure(side: str, name: str, folder: Path, subsets: int) -> tuple[float, float]:
    """The seconds that one side takes, and the mean test accuracy of its bank."""
    from lit_attrib.storage.tensors import read_tensors

    start = time.perf_counter()
    command = [sys.executable, __file__, name, f"--subsets={subsets}", f"--side={side}", f"--folder={folder}"]
    subprocess.run(command, check=True)
    seconds = time.perf_counter() - start

    net, accuracies = network(name).eval(), []
    inputs, labels = torch.load(folder / "data.pt", weights_only=True)["queries"]
    for path in (folder / name / side).rglob("model_weights_*.pt" if side == "dattri" else "run_*.safetensors"):
        net.load_state_dict({key.removeprefix("net."): value for key, value in read_tensors(path).items()})
        accuracies.append((net(inputs).argmax(dim=1) == labels).float().mean().item())
    assert len(accuracies) == subsets * RUNS
    return seconds, sum(accuracies) / len(accuracies)


def compare(names: list[str], subsets: int, folder: Path) -> None:
    from lit_attrib.data import MNIST5k

    data = MNIST5k()
    data.setup("fit")
    torch.save({"train": data.train_set.tensors, "queries": data.query_set.tensors}, folder / "data.pt")
    for name in names:
        peer, target = RECIPES[name].peer, RECIPES[name].target
        (ours, our_accuracy), (theirs, their_accuracy) = (measure(s, name, folder, subsets) for s in ("ours", peer))
        print(
            f"{name}, {subsets * RUNS} models: ours {ours:.0f} s (accuracy {our_accuracy:.4f}), {peer} {theirs:.0f} s "
            f"(accuracy {their_accuracy:.4f}): {theirs / ours:.1f}x, target {target}x",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(RECIPES), help=", ".join(RECIPES))
    parser.add_argument("--subsets", type=int, default=100)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        (name,) = args.names
        dataset = TensorDataset(*torch.load(args.folder / "data.pt", weights_only=True)["train"])
        loader = DataLoader(dataset, RECIPES[name].batch_size, shuffle=True)
        SIDES[args.side](name, loader, args.folder / name / args.side, args.subsets)
    else:
        with tempfile.TemporaryDirectory() as folder:
            compare(args.names, args.subsets, Path(folder))
