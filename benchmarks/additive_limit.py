"""The highest LDS that any scores can reach on the ground truth of benchmarks/attribution.py.

    python benchmarks/additive_limit.py [logreg] [mlp] [cnn] [--seed 2]

Scores predict by a sum over the subset. What that sum gains on a half of the data, it loses on the other half, so it
cannot explain what a subset's models have in common with its complement's. This retrains on both to measure that.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from measuring import reference

from lit_attrib import ground_truth
from lit_attrib.data import MNIST5k


def shares(own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each query's variance, what the complement reverses, and the noise. From (subsets, runs, queries)."""
    both = np.stack([own, other])
    means = both.mean(axis=2)
    total, noise = means.var(axis=1, ddof=1).mean(axis=0), both.var(axis=2, ddof=1).mean(axis=(0, 1)) / own.shape[1]
    opposed = ((means[0] - means[1]) / 2).var(axis=0, ddof=1) - noise / 2
    return (opposed / total).clip(0, 1), noise / total


def expected_spearman(pearson: np.ndarray, n: int) -> np.ndarray:
    """Of `n` pairs that are jointly normal."""
    return 6 / np.pi / (n + 1) * (np.arcsin(pearson) + (n - 2) * np.arcsin(pearson / 2))


def measure(name: str, seed: int, banks: Path) -> None:
    make_data = partial(MNIST5k, seed=seed)
    module, data, loop = reference(name, make_data, banks, seed=seed)
    own = ground_truth(loop.run(), module, data)
    complements = [np.setdiff1d(np.arange(own.train_size), subset) for subset in own.subset_indices]
    # Another seed, or the two would share their initial weights, and so some of their noise.
    *_, loop = reference(name, make_data, banks, seed=seed + 1, subsets=complements)
    opposed, noise = shares(own.values.numpy(), ground_truth(loop.run(), module, data).values.numpy())
    print(
        f"{name}: noise {noise.mean():.1%}, shared with the complement {1 - (opposed + noise).mean():.1%}, "
        f"highest LDS {expected_spearman(np.sqrt(opposed), len(complements)).mean():.3f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["logreg", "mlp", "cnn"])
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--banks", type=Path, default=Path("runs/banks"))
    args = parser.parse_args()
    for name in args.names:
        measure(name, args.seed, args.banks)
