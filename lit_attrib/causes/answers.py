"""What is kept of one model's outputs, and what a task must say of those for its data to be curated."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch

from lit_attrib.metrics.cell_noise import CellNoise
from lit_attrib.metrics.gains import Measure
from lit_attrib.metrics.label_noise import LabelNoise
from lit_attrib.tasks import Kind, Predictions, joined

Noise = LabelNoise | CellNoise


class Answers(NamedTuple):
    """One model's outputs on some samples. Every array has a row for each, and the last three are for positions."""

    outputs: np.ndarray  # in a form that can be averaged over models
    labels: np.ndarray  # -1 where there is none, and in a regression NaN
    rivals: np.ndarray | None = None  # the likeliest class other than each label
    places: np.ndarray | None = None  # each label's position
    grids: np.ndarray | None = None  # each image's sides

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Samples with fewer positions are padded with -1."""
        columns = (
            None if own[0] is None else joined(list(map(torch.from_numpy, own)), -1).numpy()
            for own in zip(*parts, strict=True)
        )
        return cls(*columns)  # type: ignore[arg-type]

    def picked(self, rows: Any) -> Self:
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return type(self)(*columns)


class Scoring(Protocol):
    """Outputs have any leading axes, such as one for the seeds, in `right` and `loss`.

    Attributes:
        num_classes: Or of labels, or of a regression's outputs.
        measured: The names of its `measures`. The first is the default.
        judged_by: What `right` and `loss` are called.
        folds: Into how many parts curation splits the data, to hold each out in turn. Halves suit classes. One wrong
            label among a sample's many shows only to stronger models.
    """

    measured: ClassVar[tuple[str, ...]]
    judged_by: ClassVar[tuple[str, str]] = "accuracy", "nll"
    folds: ClassVar[int] = 3

    @property
    def kind(self) -> Kind: ...

    @property
    def num_classes(self) -> int: ...

    def read(self, predictions: Predictions) -> Answers: ...

    @torch.no_grad()
    def read_all(self, batches: Iterable[Predictions]) -> Answers:
        """Each is reduced as it passes."""
        return Answers.join(list(map(self.read, batches)))

    def known(self, labels: np.ndarray) -> np.ndarray:
        return labels >= 0

    def classes(self, labels: np.ndarray) -> np.ndarray:
        """By which samples are matched and split evenly: their class, or else 0. -1 for one with no label."""
        return np.where(self.known(labels).any(axis=1), 0, -1)

    def vote(self, nearest: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """An opinion on each sample from the labels of its `nearest` (samples, count), if those can tell."""
        return None

    def doubt(self, opinions: Sequence[np.ndarray], answers: Answers) -> Noise:
        """From outputs that did not see the labels of `answers`, in which every sample has one."""

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each sample; higher is better."""

    def loss(self, outputs: np.ndarray, labels: np.ndarray, noise: Noise | None = None) -> np.ndarray:
        """For each sample. With `noise`, it may allow for the labels that are wrong."""

    def measures(self, runs: Sequence[Answers]) -> dict[str, Measure]:
        """Of a model for each seed."""


def vote_weights(counted: np.ndarray) -> np.ndarray:
    """For (samples, neighbours, ...) of which some are `counted`. The nearest weigh most."""
    weights = counted / (2.0 + np.arange(counted.shape[1]).reshape(-1, *[1] * (counted.ndim - 2)))
    return weights / weights.sum(axis=1, keepdims=True).clip(min=1e-9)


def mean_over_cells(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """0 for a sample with no label."""
    return np.where(known, values, 0).sum(axis=-1, dtype=float) / known.sum(axis=-1).clip(min=1)


def share_of(values: np.ndarray, known: np.ndarray) -> Measure:
    """The measure that averages (seeds, samples, cells) values over all the cells that are `known`."""
    sums, cells = np.where(known, values, 0).sum(axis=-1, dtype=float), known.sum(axis=-1)
    return lambda rows: sums[:, rows].sum(axis=1) / cells[rows].sum()
