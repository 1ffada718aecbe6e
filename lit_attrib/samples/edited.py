"""A view of anyone's dataset in which some samples are left out, and some have another label."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from lit_attrib.exceptions import InputError, listed
from lit_attrib.isolation import Generators
from lit_attrib.samples.batches import LABEL_KEYS, unwrapped
from lit_attrib.samples.fingerprint import Fingerprint
from lit_attrib.samples.samples import Samples, read_samples

Values = float | Mapping[int, float]  # a regression's one target, or some of a sample's targets or answers by number
NewLabel = int | Values
Relabel = Callable[[Any, Any], Any]  # from a sample and a `NewLabel` to the sample with that label
LabelPlace = int | str | Relabel | None
_PROBES = 64
_GIVE_PLACE = "Pass label=: its position, key or attribute, or a function (sample, new label) -> relabelled sample."


class EditedDataset(Subset[Any]):
    """The samples of `dataset` at `indices`. Those in `labels`, by their index in `dataset`, get that label."""

    def __init__(
        self, dataset: Any, indices: Sequence[int], labels: Mapping[int, NewLabel], relabel: Relabel | None
    ) -> None:
        super().__init__(dataset, indices)
        self._labels, self._relabel = dict(labels), relabel

    def __getitem__(self, position: Any) -> Any:
        return self._edited(index := self.indices[position], self.dataset[index])

    def __getitems__(self, positions: list[int]) -> list[Any]:
        indices = [self.indices[position] for position in positions]
        return list(map(self._edited, indices, read_samples(self.dataset, indices)))

    def _edited(self, index: int, sample: Any) -> Any:
        return self._relabel(sample, self._labels[index]) if self._relabel and index in self._labels else sample


@dataclass(frozen=True)
class DatasetIdentity:
    """Tells a dataset from others by its length, and by the content of `probes` evenly spread samples."""

    size: int
    probes: int
    fingerprint: Fingerprint

    @classmethod
    def of(cls, dataset: Any, probes: int) -> Self:
        samples = Samples(dataset, torch.arange(len(dataset)), 1, {"num_workers": 0, "collate_fn": list})
        samples = samples.spread(probes)
        return cls(len(dataset), len(samples), samples.fingerprint)

    @classmethod
    def of_samples(cls, samples: Samples) -> Self:
        """Of the dataset of these distinct samples, with as many probes."""
        if len(samples) == len(samples.dataset):
            return cls(len(samples), len(samples), samples.fingerprint)
        return cls.of(samples.dataset, len(samples))

    @classmethod
    def parse(cls, text: str) -> Self:
        probes, _, size, fingerprint = text.split(" ", 3)
        return cls(int(size), int(probes), Fingerprint.parse(fingerprint))

    def __str__(self) -> str:
        return f"{self.probes} of {self.size} {self.fingerprint}"

    def matches(self, dataset: Any) -> bool:
        return len(dataset) == self.size and self.of(dataset, self.probes).fingerprint.matches(self.fingerprint)


def require_dataset(dataset: Any) -> None:
    if isinstance(dataset, DataLoader):
        raise InputError("Edits apply to a dataset, and this is a DataLoader. Pass loader.dataset.")
    if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise InputError(f"Edits name samples by their index, which this {type(dataset).__name__} has none of.")


def relabeller(dataset: Any, known: Mapping[int, int], classes: Iterable[int], place: LabelPlace) -> Relabel:
    """What gives a sample of `dataset` one of `classes`. The samples in `known` have those class numbers.

    A new label is a copy of another sample's label of that class. So it has the dataset's own form, be that a number,
    a one-hot row or a name.
    """
    if callable(place):
        return place
    with Generators(dataset).preserved():
        place, numbered = find_label(dataset, known, place)
        donors = {label: index for index, label in known.items()}
        missing = set(classes) - donors.keys()
        for index in range(len(dataset)) if numbered and missing else ():
            if (label := _number(dataset, _parts(dataset[index])[place])) in missing:
                donors[label] = index
                missing.remove(label)
                if not missing:
                    break
        if missing:
            raise InputError(
                f"No sample is known to have the class {min(missing)}, so it cannot be a new label. Check new_label. "
                "To add a class, pass label=, a function (sample, class number) -> relabelled sample."
            )
        return _Replace(place, {label: _parts(dataset[donors[label]])[place] for label in classes})


def value_setter(dataset: Any, place: LabelPlace) -> Relabel:
    """What gives a sample of `dataset` new `Values`."""
    if callable(place):
        return place
    with Generators(dataset).preserved():
        samples = [_parts(dataset[index]) for index in _spread(range(len(dataset)))]
    places = list(samples[0])
    place = place + len(places) if isinstance(place, int) and place < 0 else place
    usual = [one for one in places if one in LABEL_KEYS or (one == 1 and len(places) == 2)]
    if len(fitting := usual if place is None else [one for one in places if one == place]) != 1:
        raise InputError(
            f"A sample has the parts {listed(places, 12)}, and which is its label is unclear. {_GIVE_PLACE}"
        )
    labels: list[Any] = [sample.get(fitting[0]) for sample in samples]
    if len({np.shape(label) for label in labels}) > 1:
        raise InputError(
            "The samples' labels differ in length, as lists of class numbers do, so an output has no fixed place in "
            "them. Pass label=, a function (sample, {output: value}) -> relabelled sample."
        )
    return _SetValues(fitting[0])


def _spread(indices: Sequence[int]) -> list[int]:
    return [indices[place] for place in np.unique(np.linspace(0, len(indices) - 1, _PROBES, dtype=int))]


@dataclass(frozen=True)
class _SetValues:
    place: Any

    def __call__(self, sample: Any, new: Values) -> Any:
        old = _parts(sample)[self.place]
        values = np.array(old.tolist() if isinstance(old, Tensor) else old)
        changes = dict(new) if isinstance(new, Mapping) else {0: new}
        has_place = max(changes) < values.size if isinstance(new, Mapping) else values.size == 1
        if values.dtype.kind not in "biuf" or not has_place:
            raise InputError(f"The new label {new} does not fit the label {old!r:.60}. Name each output, as in 2=0.5.")
        if values.dtype.kind != "f" and any(value % 1 for value in changes.values()):
            raise InputError(f"The new label {new} does not fit the label {old!r:.60}, which holds whole numbers.")
        values.flat[list(changes)] = list(changes.values())
        if isinstance(old, Tensor):
            return _with_part(sample, self.place, old.new_tensor(values))
        return _with_part(sample, self.place, values if isinstance(old, np.ndarray) else type(old)(values.tolist()))


def find_label(dataset: Any, known: Mapping[int, int], place: int | str | None) -> tuple[int | str, bool]:
    """Which part of a sample is its label, and whether that part states the class number."""
    indices = _spread(sorted(known) or range(len(dataset)))
    samples, labels = [_parts(dataset[index]) for index in indices], [known.get(index) for index in indices]
    places = [one for one in samples[0] if all(one in sample for sample in samples)]
    if place is not None:
        place = place + len(places) if isinstance(place, int) and place < 0 else place
        if place not in places:
            raise InputError(f"A sample has the parts {listed(places, 12)}, and no {place!r}. {_GIVE_PLACE}")
        places = [place]
    numbers = {one: [_number(dataset, sample[one]) for sample in samples] for one in places}
    numbered = [one for one, own in numbers.items() if (own == labels if known else None not in own)]
    fitting = numbered or [one for one in places if known and _stands_for([own[one] for own in samples], labels)]
    if not known and len(fitting) > 1:
        fitting = [one for one in fitting if one in LABEL_KEYS or (one == 1 and len(places) == 2)] or fitting
    if not fitting and known:
        raise InputError(
            f"The labels that the edits list are not in {'these samples' if place is None else f'part {place!r}'}. "
            f"Check that this is their dataset. {_GIVE_PLACE}"
        )
    if len(fitting) != 1:
        which = f"any of {listed(fitting)}" if fitting else "none of a sample's parts"
        raise InputError(f"The label could be {which}. {_GIVE_PLACE}")
    return fitting[0], bool(numbered)


@dataclass(frozen=True)
class _Replace:
    place: Any
    values: Mapping[int, Any]

    def __call__(self, sample: Any, label: int) -> Any:
        return _with_part(sample, self.place, self.values[label])


def _with_part(sample: Any, place: Any, value: Any) -> Any:
    if isinstance(sample, tuple):
        place = getattr(sample, "_fields", range(len(sample))).index(place)
        return getattr(type(sample), "_make", tuple)([*sample[:place], value, *sample[place + 1 :]])
    sample = copy.copy(sample)
    if isinstance(sample, Mapping | list):
        sample[place] = value  # type: ignore[index]
    else:
        vars(sample)[place] = value
    return sample


def _parts(sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, list | tuple):
        return dict(zip(getattr(sample, "_fields", range(len(sample))), sample, strict=True))
    return sample if isinstance(sample, Mapping) else getattr(sample, "__dict__", {})


def _number(dataset: Any, value: Any) -> Any:
    """The class that `value` states as a whole number, a one-hot row or one of the dataset's names. Else None."""
    if isinstance(value, str):
        names = list(getattr(unwrapped(dataset), "classes", ()))
        return names.index(value) if value in names else None
    if not isinstance(value, Tensor | np.ndarray | np.generic | int | float) or np.ndim(value) > 1:
        return None
    row = np.ravel(value.tolist() if isinstance(value, Tensor) else value)
    if row.dtype.kind not in "biuf":
        return None
    if len(row) == 1:
        return int(row[0]) if float(row[0]).is_integer() else None
    return int(row.argmax()) if len(row) and row.min() >= 0 and row.max() > 0.5 and np.isclose(row.sum(), 1) else None


def _stands_for(values: list[Any], labels: list[Any]) -> bool:
    """Whether equal values go with equal labels and no others, as names do, or numbers that count from 1."""
    pairs = {(repr(value), label) for value, label in zip(values, labels, strict=True)}
    return 1 < len(pairs) == len({value for value, _ in pairs}) == len(set(labels)) < len(labels)
