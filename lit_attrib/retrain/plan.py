"""Which samples each subset holds, and the seeds of each fit."""

import math
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from numbers import Real

import numpy as np

from lit_attrib.exceptions import InputError, whole_number
from lit_attrib.storage.bank import Fit


class Purpose(IntEnum):
    """Separate streams of one seed. These numbers decide stored banks, so they never change."""

    SUBSET = 0
    WEIGHTS = 1
    ORDER = 2
    TRAINING = 3


@dataclass(frozen=True)
class Plan:
    """A subset derives from (seed, subset) and a fit from (seed, subset, run), whatever the bank's size.

    Ground truth uses `stream` 0. Models for an attributor come from another, so that it never sees its judge.
    """

    num_subsets: int
    ratio: float
    runs_per_subset: int
    seed: int
    stream: int = 0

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

    def subset_size(self, samples: int) -> int:
        """floor(samples x ratio), free of binary rounding.

        >>> Plan(num_subsets=1, ratio=0.29, runs_per_subset=1, seed=0).subset_size(100)
        29
        """
        size = math.floor(samples * Fraction(float(self.ratio)).limit_denominator(10**9))
        if size == 0:
            raise InputError(f"A ratio of {self.ratio} keeps none of the {samples} training samples. Raise it.")
        return size

    def members(self, subset: int, samples: int) -> np.ndarray:
        """The subset, as increasing positions among `samples` training samples."""
        rng = np.random.default_rng(self._sequence(Purpose.SUBSET, subset))
        return np.sort(rng.choice(samples, self.subset_size(samples), replace=False))

    def seed_for(self, purpose: Purpose, fit: Fit) -> int:
        return int(self._sequence(purpose, *fit).generate_state(1)[0])

    def _sequence(self, purpose: Purpose, *place: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(self.stream, int(purpose), *place))
