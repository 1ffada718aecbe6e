"""How fast a frozen suite of MNIST digits runs on the reference CNN.

    python benchmarks/behavior.py [peer] [scale]

peer   10,000 cases against a loop that predicts one input at a time.
scale  Generating, loading and running 1,000 to 100,000 cases.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer, seed_everything
from PIL import Image

from lit_attrib import behavior
from lit_attrib.data.mnist import MEAN, STD, MNIST5k
from lit_attrib.isolation import quiet_lightning
from lit_attrib.models import CNN

TESTS = """
import numpy as np
from lit_attrib.behavior import image, mark, parametrize, perturb

@mark.invariance
@parametrize("part", range(5))
def test_noise(part):
    return perturb(np.load({path!r})[part], image.noise, 0.3)
"""


@cache
def trained() -> tuple[CNN, np.ndarray]:
    """The model, and its training digits as bytes."""
    seed_everything(0, verbose=False)
    cnn, data = CNN(), MNIST5k()
    with quiet_lightning():
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
        Trainer(max_epochs=3, accelerator="cpu", logger=False, **quiet).fit(cnn, data)
    return cnn.eval(), ((data.train_set.tensors[0][:, 0] * STD + MEAN) * 255).round().byte().numpy()


def normalised(digits: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.array(digits))[:, None].float().sub_(255 * MEAN).div_(255 * STD)


def write_tests(folder: Path, cases: int, *, shared: bool) -> None:
    """Five invariance tests, which perturb the same digits if `shared`. Otherwise no two inputs are equal."""
    digits = trained()[1]
    numbers = np.tile(np.arange(cases // 5), 5) if shared else np.arange(cases)
    originals = digits[numbers % len(digits)]
    originals[:, 0, 0] = numbers // len(digits)
    np.save(folder / "digits.npy", originals.reshape(5, -1, 28, 28))
    (folder / "test_digits.py").write_text(TESTS.format(path=str(folder / "digits.npy")))


@torch.no_grad()
def loop(cases: list[Any], read: Callable[[Any], torch.Tensor]) -> int:
    """The number of cases that fail by the built-in judge's rule, with one call of the model per input."""
    cnn, failed = trained()[0], 0
    for case in cases:
        before, after = (cnn(read(example))[0].softmax(0) for example in case)
        label = before.argmax()
        failed += bool(after.argmax() != label and abs(after[label] - before[label]) > 0.1)
    return failed


def ours(suite: behavior.Suite | Path) -> int:
    results = behavior.run(suite, behavior.Model(trained()[0], prepare=normalised))
    return sum(test.failed for test in results.tests.values())


def timed(works: dict[str, Callable[[], Any]], repeats: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Median seconds and results. They take turns, so that a busy moment costs all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    results = {}
    for _ in range(repeats):
        for name, work in works.items():
            start = time.perf_counter()
            results[name] = work()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}, results


def against_the_loop(folder: Path, *, shared: bool) -> None:
    write_tests(folder, 10_000, shared=shared)
    suite = behavior.generate(folder, folder / "suite")
    pairs = [[suite.inputs[number] for number in pair] for test in suite.tests for pair in test.inputs.reshape(-1, 2)]
    # model_test keeps an image as a file, whose path is the example's data.
    files = [[{"data": str(folder / f"{number}-{side}.png")} for side in (0, 1)] for number in range(len(pairs))]
    for pair, examples in zip(pairs, files, strict=True):
        for digit, example in zip(pair, examples, strict=True):
            Image.fromarray(digit).save(example["data"], compress_level=1)
    (folder / "cases.json").write_text(json.dumps(files))
    seconds, failed = timed(
        {
            "loop from disk": lambda: loop(
                json.loads((folder / "cases.json").read_text()),
                lambda example: normalised([np.asarray(Image.open(example["data"]))]),
            ),
            "ours from disk": lambda: ours(folder / "suite"),
            "loop in memory": lambda: loop(pairs, lambda digit: normalised([digit])),
            "ours in memory": lambda: ours(suite),
        },
        repeats=5,
    )
    print(f"10,000 cases, {len(suite.inputs):,} distinct inputs; failed: {sorted(set(failed.values()))}")
    for place in ("from disk", "in memory"):
        theirs, own = seconds[f"loop {place}"], seconds[f"ours {place}"]
        print(f"  {place}: loop {theirs:.2f} s, ours {own:.2f} s, {theirs / own:.1f}x")


def peer() -> None:
    for shared in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            against_the_loop(Path(folder), shared=shared)


def microseconds_per_case(folder: Path, cases: int) -> dict[str, float]:
    write_tests(folder, cases, shared=False)
    once, made = timed({"generate": lambda: behavior.generate(folder, folder / "suite")}, repeats=1)
    seconds, _ = timed({"load": lambda: behavior.Suite(folder / "suite"), "run": lambda: ours(made["generate"])}, 3)
    return {name: 1e6 * taken / cases for name, taken in (once | seconds).items()}


def scale() -> None:
    for cases in (1_000, 10_000, 30_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            costs = microseconds_per_case(Path(folder), cases)
        print(f"{cases:>7,} cases, microseconds each:", ", ".join(f"{name} {cost:.0f}" for name, cost in costs.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["peer", "scale"])
    for part in parser.parse_args().parts:
        {"peer": peer, "scale": scale}[part]()
