"""Groups of similar samples on which a model fails more often than on the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from lit_attrib.exceptions import InputError
from lit_attrib.metrics.proportions import wilson_interval
from lit_attrib.mistakes.clusters import FEWEST_SAMPLES, Clusters, Reduction, cluster
from lit_attrib.mistakes.repair import Repair, repair

FALSE_DISCOVERY_RATE = 0.05
_EXEMPLARS = 8


@dataclass(frozen=True)
class Slice:
    """The held-out samples of one cluster."""

    number: int
    size: int
    errors: int
    lift: float  # its error rate over that of all held-out samples; NaN if none of them is wrong
    p_value: float  # of Fisher's exact test that it errs more than the others
    q_value: float  # the same after Benjamini-Hochberg across slices
    confusion: tuple[str, str, int] | None  # its commonest mistake: label, prediction and count
    exemplars: tuple[int, ...]  # the indices of the mistakes nearest to its centre

    @property
    def error_rate(self) -> float:
        return self.errors / self.size

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.errors, self.size)

    @property
    def weak(self) -> bool:
        return self.q_value <= FALSE_DISCOVERY_RATE


@dataclass(frozen=True, eq=False)
class ErrorSlices:
    """`slices` begin with the strongest evidence of weakness. Each array has a row per sample."""

    slices: tuple[Slice, ...] = field(repr=False)
    repair: Repair
    features_from: str
    clusters: Clusters = field(repr=False)
    index: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    predictions: np.ndarray = field(repr=False)
    class_names: Sequence[str] = field(repr=False)

    @property
    def weak(self) -> tuple[Slice, ...]:
        """The slices that err more than the rest, at a false discovery rate of 5%."""
        return tuple(one for one in self.slices if one.weak)

    def members(self, number: int) -> np.ndarray:
        """The indices of all samples in a slice's cluster, from both halves."""
        return self.index[self.clusters.assignment == number]


def find_slices(
    features: np.ndarray,
    labels: np.ndarray,
    predictions: np.ndarray,
    *,
    n_clusters: int = 256,
    reduction: Reduction = "pca",
    seed: int = 0,
    index: np.ndarray | None = None,
    class_names: Sequence[str] | None = None,
    features_from: str = "the given features",
) -> ErrorSlices:
    """Cluster `features` (samples, width) on one half of the samples, and judge slices and repair on the other."""
    _check(features, labels, predictions)
    index = np.arange(len(labels)) if index is None else index
    names = class_names or [str(number) for number in range(max(labels.max(), predictions.max()) + 1)]
    clusters = cluster(features, n_clusters, reduction, seed)
    slices = _judged(clusters, labels, predictions, index, names)
    mended = repair(clusters, labels, predictions)
    return ErrorSlices(slices, mended, features_from, clusters, index, labels, predictions, names)


def _judged(
    clusters: Clusters, labels: np.ndarray, predictions: np.ndarray, index: np.ndarray, names: Sequence[str]
) -> tuple[Slice, ...]:
    mistakes = np.flatnonzero(clusters.held_out & (labels != predictions))
    mistakes = mistakes[clusters.distances[mistakes].argsort(kind="stable")]
    numbers, sizes = np.unique(clusters.assignment[clusters.held_out], return_counts=True)
    homes = clusters.assignment[mistakes]
    errors = np.bincount(homes, minlength=clusters.count)[numbers]
    p_values = stats.hypergeom.sf(errors - 1, sizes.sum(), len(mistakes), sizes).clip(0, 1)
    q_values = stats.false_discovery_control(p_values, method="bh").reshape(-1)
    slices = []
    for number, size, p, q in zip(*(own.tolist() for own in (numbers, sizes, p_values, q_values)), strict=True):
        rows = mistakes[homes == number]
        pairs = Counter(zip(labels[rows].tolist(), predictions[rows].tolist(), strict=True)).most_common(1)
        confusion = next(((names[label], names[said], count) for (label, said), count in pairs), None)
        lift = len(rows) / size * int(sizes.sum()) / len(mistakes) if len(mistakes) else np.nan
        slices.append(Slice(number, size, len(rows), lift, p, q, confusion, tuple(index[rows[:_EXEMPLARS]].tolist())))
    return tuple(sorted(slices, key=lambda one: (one.p_value, -one.errors)))


def _check(features: np.ndarray, labels: np.ndarray, predictions: np.ndarray) -> None:
    if features.ndim != 2 or not features.shape[1] or not labels.shape == predictions.shape == features.shape[:1]:
        raise InputError(
            f"Features {features.shape}, labels {labels.shape} and predictions {predictions.shape} do not go together. "
            "Give (samples, width), (samples,) and (samples,)."
        )
    if len(labels) < FEWEST_SAMPLES:
        raise InputError(f"{len(labels)} samples cannot be split and clustered. Give at least {FEWEST_SAMPLES}.")
    if any(classes.dtype.kind not in "iu" or classes.min() < 0 for classes in (labels, predictions)):
        raise InputError("Labels and predictions must be class numbers from 0. Leave unlabelled samples out.")
    if not np.isfinite(features).all():
        raise InputError("Some features are NaN or infinite. Replace them, or leave their samples out.")
