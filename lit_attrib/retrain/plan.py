"""Which samples each subset holds, and the seeds of each fit."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from numbers import Real
from typing import Any, Self

import numpy as np

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.describe import digest


class Purpose(IntEnum):
    """Separate streams of one seed. These numbers decide stored banks, so they never change."""

    SUBSET = 0
    WEIGHTS = 1
    ORDER = 2
    TRAINING = 3


class Stream(IntEnum):
    """Who the models are for. An attributor's come from their own stream, so that it never sees its judge."""

    TRUTH = 0
    EXTRA = 1
    TRAJECTORY = 2
    PROOF = 3


@dataclass(frozen=True, eq=False)
class Plan:
    """A subset derives from (seed, subset) and a fit from (seed, subset, run), whatever the bank's size."""

    num_subsets: int
    ratio: float
    runs_per_subset: int
    seed: int
    stream: Stream = Stream.TRUTH
    groups: np.ndarray | None = None  # a number from 0 for each training sample
    given: list[np.ndarray] | None = None  # the members of each subset

    def __post_init__(self) -> None:
        for name, least in [("num_subsets", 1), ("runs_per_subset", 1), ("seed", 0)]:
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=least))
        if not isinstance(self.ratio, Real) or not 0 < self.ratio < 1:
            raise InputError(
                f"ratio must lie between 0 and 1, not {self.ratio!r}. It is the share of the training samples that "
                "each subset keeps, such as 0.5."
            )

    @property
    def fits(self) -> list[Fit]:
        return [Fit(subset, run) for subset in range(self.num_subsets) for run in range(self.runs_per_subset)]

    def over(self, rows: np.ndarray, dataset_size: int, groups: Any, subsets: Any) -> Self:
        """With the user's `groups` or `subsets`, which speak of the dataset, turned to speak of the `rows` in use."""
        if groups is not None and subsets is not None:
            raise InputError("groups says how to draw subsets, and subsets replaces the drawing. Pass one of them.")
        if groups is not None:
            if np.shape(groups) != (dataset_size,):
                raise InputError(
                    f"groups needs one entry per sample, {dataset_size}, and has shape {np.shape(groups)}."
                )
            # Numbered as they appear, so that the names of the groups do not matter.
            numbers: dict[str, int] = {}
            names = np.asarray(groups)[rows].tolist()
            return replace(self, groups=np.array([numbers.setdefault(str(name), len(numbers)) for name in names]))
        if subsets is None:
            return self
        place = {row: member for member, row in enumerate(rows.tolist())}
        given = [np.asarray(subset) for subset in subsets]
        for number, subset in enumerate(given):
            if (
                subset.ndim != 1
                or subset.dtype.kind not in "iu"
                or not len(subset)
                or set(subset.tolist()) - place.keys()
            ):
                raise InputError(
                    f"Subset {number} must be a row of positions in the dataset, among those that the loader covers. "
                    "Turn a mask into positions with nonzero()."
                )
        return replace(self, num_subsets=len(given), given=[np.array([place[i] for i in s.tolist()]) for s in given])

    def drawn_from(self, stream: Stream, samples: int) -> Self:
        """Other subsets like these. In place of given ones, they have their mean size."""
        if self.given is None:
            return replace(self, stream=stream)
        size = min(round(np.mean([len(subset) for subset in self.given])), samples - 1)
        return replace(self, stream=stream, given=None, ratio=size / samples)

    def recipe(self) -> dict[str, Any]:
        recipe = {"ratio": float(self.ratio), "seed": self.seed, "stream": int(self.stream)}
        chosen = {"groups": None if self.groups is None else [self.groups], "subsets": self.given}
        return recipe | {name: digest(arrays) for name, arrays in chosen.items() if arrays is not None}

    def sizes(self, samples: int) -> set[int]:
        if self.groups is None and self.given is None:
            return {self.subset_size(samples)}
        return {len(self.members(subset, samples)) for subset in range(self.num_subsets)}

    def subset_size(self, samples: int) -> int:
        """floor(samples x ratio), free of binary rounding.

        >>> Plan(num_subsets=1, ratio=0.29, runs_per_subset=1, seed=0).subset_size(100)
        29
        """
        size = math.floor(samples * Fraction(float(self.ratio)).limit_denominator(10**9))
        if size == 0:
            raise InputError(f"A ratio of {self.ratio} keeps none of the {samples} samples or groups. Raise it.")
        return size

    def members(self, subset: int, samples: int) -> np.ndarray:
        """The subset, as positions among `samples` training samples."""
        if self.given is not None:
            return self.given[subset]
        units = samples if self.groups is None else int(self.groups.max()) + 1
        rng = np.random.default_rng(self._sequence(Purpose.SUBSET, subset))
        drawn = np.sort(rng.choice(units, self.subset_size(units), replace=False))
        return drawn if self.groups is None else np.flatnonzero(np.isin(self.groups, drawn))

    def seed_for(self, purpose: Purpose, fit: Fit) -> int:
        return int(self._sequence(purpose, *fit).generate_state(1)[0])

    def _sequence(self, purpose: Purpose, *place: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(int(self.stream), int(purpose), *place))
