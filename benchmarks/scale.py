"""How retraining and the LDS grow.

    python benchmarks/scale.py retrain --root FOLDER_WITH_FASHION_MNIST
    python benchmarks/scale.py lds

retrain  Logistic regression at 500 models on 6,000 samples, then at ten times the models and ten times the data.
lds      50,000 x 10,000 scores in a mapped file and 100 subsets, beside dattri's lds. It needs 2 GB of disk.

Each measurement is a fresh process. Memory is the peak of the largest process, and needs Linux.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import in_fresh_process, peak_megabytes


def retrain(root: str, subsets: int, samples: int, epochs: int) -> tuple[float, float]:
    from lightning.pytorch import Trainer

    from lit_attrib import SubsetRetrainLoop, ground_truth
    from lit_attrib.data import MNIST
    from lit_attrib.models import LogisticRegression

    data, peaks, start = MNIST(root, 32, train_size=samples, mirrors=[]), [], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        make_trainer = partial(Trainer, max_epochs=epochs)
        loop = SubsetRetrainLoop(
            LogisticRegression, data, folder, make_trainer=make_trainer, num_subsets=subsets, stack=125
        )
        ground_truth(loop.run(on_progress=lambda *_: peaks.append(peak_megabytes())), LogisticRegression(), data)
    return time.perf_counter() - start, max([*peaks, peak_megabytes()])


def compare_sizes(root: str, epochs: int) -> None:
    sizes = [(100, 6000), (1000, 6000), (100, 60_000)]
    results = [in_fresh_process(retrain, root, *size, epochs) for size in sizes]
    for (subsets, samples), (seconds, megabytes) in zip(sizes, results, strict=True):
        growth = f"{seconds / results[0][0]:.1f}x the time, {megabytes / results[0][1]:.2f}x the memory"
        print(f"{5 * subsets:,} models on {samples:,} samples: {seconds:.0f} s, {megabytes:.0f} MB: {growth}")


def our_lds(folder: Path, resamples: int) -> tuple[float, float, np.ndarray]:
    from lit_attrib import lds, load_scores

    truth, start = torch.load(folder / "truth.pt", weights_only=True), time.perf_counter()
    result = lds(load_scores(folder / "scores.npy"), truth, resamples=resamples)
    return time.perf_counter() - start, peak_megabytes(), np.array([result.per_query.numpy(), result.p_values.numpy()])


def dattri_lds(folder: Path) -> tuple[float, float, np.ndarray]:
    from dattri.metric import lds

    truth, start = torch.load(folder / "truth.pt", weights_only=True), time.perf_counter()
    result = lds(torch.from_numpy(np.load(folder / "scores.npy")), truth)
    return time.perf_counter() - start, peak_megabytes(), torch.stack(result).numpy()


def compare_lds(train: int, queries: int) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "scores.npy", rng.standard_normal((train, queries), dtype=np.float32))
        indices = np.array([rng.choice(train, train // 2, replace=False) for _ in range(100)])
        torch.save((torch.tensor(rng.normal(size=(100, queries))), torch.tensor(indices)), folder / "truth.pt")
        ours, whole = (in_fresh_process(our_lds, folder, resamples) for resamples in (0, 1000))
        print(
            f"ours {ours[0]:.1f} s, {ours[1]:.0f} MB; with interval and p-value {whole[0]:.1f} s, {whole[1]:.0f} MB",
            flush=True,
        )
        theirs = in_fresh_process(dattri_lds, folder)
    difference = np.abs(ours[2] - theirs[2]).max(axis=1)
    print(f"dattri {theirs[0]:.1f} s, {theirs[1]:.0f} MB: {theirs[0] / ours[0]:.0f}x, target 10x")
    print(
        f"largest difference, dattri summing in float32: correlation {difference[0]:.1e}, p-value {difference[1]:.1e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["retrain", "lds"])
    parser.add_argument("--root", help="the four IDX files of Fashion-MNIST (Zalando Research)")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--train", type=int, default=50_000)
    parser.add_argument("--queries", type=int, default=10_000)
    args = parser.parse_args()
    if args.part == "lds":
        compare_lds(args.train, args.queries)
    elif args.root is None:
        parser.error("retrain needs --root")
    else:
        compare_sizes(args.root, args.epochs)
