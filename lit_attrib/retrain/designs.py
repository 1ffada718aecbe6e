"""Which samples each fit of a bank trains on, under which seeds, and which process trains it."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.describe import digest
from lit_attrib.storage.recipe import PAIRED

FitGroup = Sequence[Fit]  # the fits that one worker is handed at a time

LEAVE_ONE_OUT = "leave_one_out"
_EXTRA_AUGMENTATIONS = 4


class Purpose(IntEnum):
    """Separate streams of one seed. These numbers decide stored banks, so they never change."""

    SUBSET = 0
    WEIGHTS = 1
    ORDER = 2
    TRAINING = 3
    AUGMENTATION = 4


_OF_A_FIT = Purpose.WEIGHTS, Purpose.ORDER, Purpose.TRAINING


class Stream(IntEnum):
    """Who the models are for. An attributor's come from their own stream, so that it never sees its judge."""

    TRUTH = 0
    EXTRA = 1
    TRAJECTORY = 2
    PROOF = 3
    PAIRED = 4  # the seeds that a paired bank shares with replay, and subsets of its own under those


@dataclass(frozen=True, eq=False)
class Assignment:
    """All that sets one fit apart from the others. An engine needs no more of a design."""

    fit: Fit
    members: np.ndarray  # positions among the rows that the loader covers
    weights_seed: int
    order_seed: int
    training_seed: int
    augmentation_seed: int  # which many fits share
    nudged: bool = False  # its initial weights are moved a little, to see how far rounding can take a fit
    paired: bool = False  # it takes the batches of the fit on all rows, without those that it lacks


@dataclass(frozen=True, eq=False, kw_only=True)
class Design(ABC):
    """A subset derives from (seed, subset) and a fit from (seed, subset, run), whatever the bank's size.

    In a `paired` design a fit's seeds derive from (seed, run) alone.
    """

    num_subsets: int
    runs_per_subset: int
    seed: int
    ratio: float
    stream: Stream = Stream.TRUTH
    samples: int = 0  # the number of rows that the loader covers
    paired: bool = False

    def __post_init__(self) -> None:
        for name, least in [("num_subsets", 1), ("runs_per_subset", 1), ("seed", 0)]:
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=least))
        if not isinstance(self.paired, bool):
            raise InputError(f"paired must be True or False, not {self.paired!r}.")
        if not isinstance(self.ratio, Real) or not 0 < self.ratio < 1:
            raise InputError(
                f"ratio must lie between 0 and 1, not {self.ratio!r}. It is the share of the training samples that "
                "each subset keeps, such as 0.5."
            )

    @abstractmethod
    def members(self, subset: int) -> np.ndarray:
        """The subset, as positions among the rows that the loader covers."""

    @property
    def fits(self) -> list[Fit]:
        return [Fit(subset, run) for subset in range(self.num_subsets) for run in range(self.runs_per_subset)]

    def assignment(self, fit: Fit) -> Assignment:
        if self.paired:
            shared = replace(self, stream=Stream.PAIRED) if self.stream == Stream.TRUTH else self
            run = Fit(0, fit.subset if self.stream == Stream.PROOF else fit.run)  # a proof has a subset for each run
            purposes = *_OF_A_FIT, Purpose.AUGMENTATION
            weights, order, training, augmentation = (shared.seed_for(one, run) for one in purposes)
            return Assignment(fit, self.members(fit.subset), weights, order, training, augmentation, paired=True)
        weights, order, training = (self.seed_for(one, fit) for one in _OF_A_FIT)
        # The runs of a subset must differ in it, or the noise ceiling would overlook its noise. So must a proof's fits.
        sharing = {Stream.TRUTH: fit.run, Stream.EXTRA: fit.subset % _EXTRA_AUGMENTATIONS}.get(self.stream, fit.subset)
        augmentation = self.seed_for(Purpose.AUGMENTATION, Fit(0, sharing))
        return Assignment(fit, self.members(fit.subset), weights, order, training, augmentation)

    def seed_for(self, purpose: Purpose, fit: Fit) -> int:
        return int(self._sequence(purpose, *fit).generate_state(1)[0])

    def sizes(self) -> set[int]:
        return {len(self.members(subset)) for subset in range(self.num_subsets)}

    def recipe(self) -> dict[str, Any]:
        recipe = {"ratio": float(self.ratio), "seed": self.seed, "stream": int(self.stream)}
        return recipe | ({PAIRED: True} if self.paired else {})

    def drawn_from(self, stream: Stream, count: int = 1) -> "RandomSubsets":
        """`count` other subsets like these, with one run each and unpaired. These here are drawn at their mean size."""
        size = min(round(np.mean([len(self.members(subset)) for subset in range(self.num_subsets)])), self.samples - 1)
        return RandomSubsets(
            **self._options(
                num_subsets=count, runs_per_subset=1, stream=stream, ratio=size / self.samples, paired=False
            )
        )

    def given(self, subsets: Sequence[Any], rows: np.ndarray, **changes: Any) -> "GivenSubsets":
        """The same seeds for `subsets` of dataset indices. `rows` are the indices that the loader covers."""
        place = {row: member for member, row in enumerate(rows.tolist())}
        members, paired = [], changes.get("paired", self.paired)
        for number, subset in enumerate(map(np.asarray, subsets)):
            whole = subset.ndim == 1 and subset.dtype.kind in "iu" and len(subset)
            if not whole or set(subset.tolist()) - place.keys() or looks_like_a_mask(subset):
                raise InputError(
                    f"Subset {number} must be a row of positions in the dataset, among those that the loader covers. "
                    "Turn a mask into positions with nonzero()."
                )
            if paired and np.unique(subset, return_counts=True)[1].max() > np.unique(rows, return_counts=True)[1].max():
                raise InputError(f"Subset {number} repeats a sample, and a paired subset can only lack samples.")
            own = np.flatnonzero(np.isin(rows, subset)) if paired else [place[index] for index in subset.tolist()]
            members.append(np.array(own))
        return GivenSubsets(**self._options(num_subsets=len(members), **changes), subsets=members)

    def leaving_one_out(self) -> "LeaveOneOut":
        if self.samples < 2:
            raise InputError("Leaving out the only sample leaves nothing to train on. Use more data.")
        return LeaveOneOut(**self._options(num_subsets=self.samples, ratio=1 - 1 / self.samples, paired=True))

    def repeating(self, assignments: Sequence[Assignment]) -> "Repeats":
        return Repeats(**self._options(num_subsets=len(assignments), runs_per_subset=1), assignments=assignments)

    def _options(self, **changes: Any) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Design.__dataclass_fields__} | changes

    def _sequence(self, purpose: Purpose, *place: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(int(self.stream), int(purpose), *place))


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomSubsets(Design):
    """Each keeps floor(samples x ratio) samples, or that share of the groups, whole."""

    groups: np.ndarray | None = None  # a number from 0 for each training sample

    def of_groups(self, groups: Any, rows: np.ndarray, dataset_size: int) -> "RandomSubsets":
        if np.shape(groups) != (dataset_size,):
            raise InputError(f"groups needs one entry per sample, {dataset_size}, and has shape {np.shape(groups)}.")
        # Numbered as they appear, so that the names of the groups do not matter.
        numbers: dict[str, int] = {}
        names = np.asarray(groups)[rows].tolist()
        return replace(self, groups=np.array([numbers.setdefault(str(name), len(numbers)) for name in names]))

    def members(self, subset: int) -> np.ndarray:
        units = self.samples if self.groups is None else int(self.groups.max()) + 1
        rng = np.random.default_rng(self._sequence(Purpose.SUBSET, subset))
        drawn = np.sort(rng.choice(units, share_of(units, self.ratio), replace=False))
        return drawn if self.groups is None else np.flatnonzero(np.isin(self.groups, drawn))

    def sizes(self) -> set[int]:
        return {share_of(self.samples, self.ratio)} if self.groups is None else super().sizes()

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | ({} if self.groups is None else {"groups": digest([self.groups])})

    def drawn_from(self, stream: Stream, count: int = 1) -> "RandomSubsets":
        return replace(self, stream=stream, num_subsets=count, runs_per_subset=1, paired=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenSubsets(Design):
    subsets: Sequence[np.ndarray]

    def members(self, subset: int) -> np.ndarray:
        return self.subsets[subset]

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {"subsets": digest(self.subsets)}


@dataclass(frozen=True, eq=False, kw_only=True)
class LeaveOneOut(Design):
    def members(self, subset: int) -> np.ndarray:
        return np.delete(np.arange(self.samples), subset)

    def sizes(self) -> set[int]:
        return {self.samples - 1}

    def recipe(self) -> dict[str, Any]:
        return super().recipe() | {"subsets": LEAVE_ONE_OUT}


@dataclass(frozen=True, eq=False, kw_only=True)
class Repeats(Design):
    """Fits of another design, to be trained once more."""

    assignments: Sequence[Assignment]

    def members(self, subset: int) -> np.ndarray:
        return self.assignments[subset].members

    def assignment(self, fit: Fit) -> Assignment:
        return replace(self.assignments[fit.subset], fit=fit)


def share_of(units: int, ratio: float) -> int:
    """floor(units x ratio), free of binary rounding.

    >>> share_of(100, 0.29)
    29
    """
    size = math.floor(units * Fraction(float(ratio)).limit_denominator(10**9))
    if size == 0:
        raise InputError(f"A ratio of {ratio} keeps none of the {units} samples or groups. Raise it.")
    return size


def looks_like_a_mask(subset: np.ndarray) -> bool:
    """More than two entries that are all 0 or 1 are hardly meant as the positions 0 and 1."""
    return len(subset) > 2 and bool(((subset == 0) | (subset == 1)).all())


class Shard(NamedTuple):
    """One of several processes that fill a bank without talking to each other."""

    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, shard: Any) -> "Shard":
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", "0/1" if shard is None else str(shard))
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"shard must be 'i/n', with i from 0 to n - 1, such as '0/4'; not {shard!r}.")
        return cls(int(match[1]), int(match[2]))

    def groups(self, fits: Sequence[Fit], agreed: int, stack: int) -> list[FitGroup]:
        """This shard's stacks. They are cut from the whole design, because a stack's members may share random draws.

        Who owns a fit follows from the size that the bank has `agreed` on, so a shard that cannot stack leaves no gap.

        >>> Shard(1, 2).groups(range(7), agreed=2, stack=2)
        [range(2, 4), range(6, 7)]
        """
        if self.total == 1:
            return _cut(fits, stack)
        return [group for own in _cut(fits, agreed)[self.number :: self.total] for group in _cut(own, stack)]


def _cut(fits: Sequence[Fit], size: int) -> list[FitGroup]:
    return [fits[start : start + size] for start in range(0, len(fits), size)]
