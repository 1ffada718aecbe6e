"""Run the GPU tests, and time retraining on one GPU beside dattri, in ten minutes and with no download.

    python benchmarks/gpu.py [--tiny] [--minutes 10]

dattri trains its models one after another, so it is timed on ten fits and the rest is extrapolated. Whatever fails or
runs out of time is reported, and the rest still runs. The exit status is 0 only if all tests pass and all targets are
met. --tiny runs the same code at a tiny size on the CPU, where the ratios mean nothing and are not judged.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
from retrain import RECIPES, RUNS, Case, Timing, best_device, extrapolated, measure
from sklearn.datasets import load_sample_images

from lit_attrib.data import MNIST5k

Tensors = tuple[torch.Tensor, ...]
PEER_SUBSETS = 10 // RUNS
TINY_SUBSETS, TINY_SAMPLES = 3, 32
TEST_SHARE = 0.3  # of the time, so that a test that hangs leaves some for the benchmarks
MARGIN = 15  # seconds to score the last bank and exit


def digits() -> tuple[Tensors, Tensors]:
    data = MNIST5k()
    data.setup("fit")
    return data.train_set.tensors, data.query_set.tensors


def crops(train: int = 10_000, queries: int = 500, side: int = 32) -> tuple[Tensors, Tensors]:
    """In the shape of two CIFAR-10 classes. The label says which of scikit-learn's two photographs a crop is from."""
    photographs = torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2)
    count, _, height, width = photographs.shape
    draw = partial(torch.randint, size=(train + queries,), generator=torch.Generator().manual_seed(0))
    labels, tops, lefts = draw(count), draw(height - side), draw(width - side)
    windows = photographs.unfold(2, side, 1).unfold(3, side, 1)
    images = (windows[labels, :, tops, lefts] / 255 - 0.5) / 0.25
    return (images[:train], labels[:train]), (images[train:], labels[train:])


class Goal(NamedTuple):
    make_data: Callable[[], tuple[Tensors, Tensors]]
    subsets: int
    ratios: dict[str, int]  # the least of dattri's time over ours, by the field of Timing


GOALS = {
    "logreg": Goal(digits, 100, {"whole": 50, "warm": 100}),
    "mlp": Goal(digits, 100, {"whole": 50, "warm": 100}),
    "resnet9": Goal(crops, 10, {"whole": 2}),  # 500 of these would not fit in the time
}


def compare(name: str, device: str, seconds_left: Callable[[], float], *, tiny: bool) -> bool:
    """Print the ratios beside their targets, and return whether all are met."""
    goal = GOALS[name]
    train, queries = goal.make_data()
    with tempfile.TemporaryDirectory() as folder:
        case = Case(name, device, goal.subsets, RECIPES[name].epochs, folder)
        if tiny:
            case = case._replace(subsets=TINY_SUBSETS, epochs=1)
            train, queries = (tuple(column[:TINY_SAMPLES].clone() for column in part) for part in (train, queries))
        case.keep(train, queries)
        ours = measure("ours", case, seconds_left())
        print(f"{name}, {case.fits} models\n  ours    {described(ours)}", flush=True)
        few = case._replace(subsets=PEER_SUBSETS)
        timed = measure("dattri", few, seconds_left())
    theirs = extrapolated(timed, case.fits / few.fits)
    print(f"  dattri  {described(theirs)}; {few.fits} fits took {timed.warm:.1f} s, and the rest is extrapolated")
    met = []
    for kind, target in goal.ratios.items():
        ratio = getattr(theirs, kind) / getattr(ours, kind)
        met.append(ratio >= target)
        verdict = "not judged" if tiny else "met" if met[-1] else "MISSED"
        print(f"  {kind:7} {ratio:.2f}x, target {target}x: {verdict}", flush=True)
    return tiny or all(met)


def described(timing: Timing) -> str:
    return f"{timing.whole:.1f} s whole, {timing.warm:.1f} s warm, accuracy {timing.accuracy:.3f}"


def run_tests(timeout: float) -> bool:
    """Without a GPU they are collected and skipped."""
    command = [sys.executable, "-m", "pytest", "tests/test_gpu.py", "--quiet", "--tb=short"]
    subprocess.run(command, cwd=Path(__file__).resolve().parents[1], check=True, timeout=timeout)
    return True


def attempt(name: str, part: Callable[[], bool]) -> bool:
    try:
        return part()
    except subprocess.TimeoutExpired:
        print(f"{name}: OUT OF TIME. Allow more with --minutes.", flush=True)
    except subprocess.CalledProcessError:
        print(f"{name}: FAILED, with the error above.", flush=True)
    return False


def main(device: str, minutes: float, *, tiny: bool) -> bool:
    start = psutil.Process().create_time()

    def seconds_left() -> float:
        return start + 60 * minutes - MARGIN - time.time()

    hardware = torch.cuda.get_device_name() if device == "cuda" else device
    print(f"On {hardware}, with torch {torch.__version__}. 'warm' leaves out the imports and the device's start.")
    print("On CUDA our ResNet-9 trains in bf16-mixed with two workers, and dattri's in float32.", flush=True)
    parts = {"tests": partial(run_tests, TEST_SHARE * 60 * minutes)}
    parts |= {name: partial(compare, name, device, seconds_left, tiny=tiny) for name in GOALS}
    wanting = [name for name, part in parts.items() if not attempt(name, part)]
    print(f"Done in {time.time() - start:.0f} s." + (f" Not passed: {', '.join(wanting)}." if wanting else ""))
    return not wanting


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="try this script out on the CPU")
    parser.add_argument("--minutes", type=float, default=10, help="the time limit")
    args = parser.parse_args()
    device = "cpu" if args.tiny else best_device()
    if device == "cpu" and not args.tiny:
        parser.error("torch finds no GPU. Run this on a machine with one, or try it out with --tiny.")
    sys.exit(0 if main(device, args.minutes, tiny=args.tiny) else 1)
