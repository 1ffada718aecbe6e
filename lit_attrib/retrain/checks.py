"""Evidence, beside the recipe, that a bank was made by today's code and data.

A recipe's hash names a bank's folder, so nothing can be added to it. These checks lie outside it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.retrain.data import TrainingData
from lit_attrib.samples.fingerprint import Fingerprint, split_digest
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.recipe import Recipe

_SAME_STEP = 1e-3  # the relative distance between two first steps that another processor's rounding can explain
_SAME_MODEL = 1e-5
_NOISE_FACTOR = 3


@dataclass(frozen=True)
class Checks:
    samples: str  # the fingerprint of the training data
    code: list[str]  # a digest of each version of the user's code that is known to train these models
    step: list[float] | None = None  # the loss and the gradient of one seeded step, if that is repeatable
    steered_by: str = ""  # the identities of the validation samples, if they steered the fits

    @classmethod
    def stored(cls, content: Mapping[str, Any] | None) -> Self | None:
        return None if content is None else cls(**{name: content[name] for name in cls.__dataclass_fields__})

    def compare(self, stored: Self | None) -> Literal["same", "unknown", "data", "step"]:
        """What differs for certain. If that is "unknown", as after a new log line, only a repeated fit can tell."""
        if stored is None:
            return "unknown"
        if Fingerprint.parse(self.samples) != Fingerprint.parse(stored.samples):
            return "data"
        if self.step is not None and stored.step is not None and not _same_step(self.step, stored.step):
            return "step"
        return "same" if set(self.code) <= set(stored.code) else "unknown"


def agree(stored: Mapping[str, Tensor], repeated: Mapping[str, Tensor], disturbed: Mapping[str, Tensor]) -> bool:
    """Whether a `stored` model is about as near to its repeat as a repeat that was `disturbed` by noise alone."""
    names = [name for name, value in stored.items() if value.is_floating_point()]
    if any(name not in repeated or repeated[name].shape != stored[name].shape for name in names):
        return False

    def flat(state: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([state[name].double().flatten() for name in names]).nan_to_num(0, 0, 0)

    old, new, noisy = map(flat, (stored, repeated, disturbed))
    return bool((old - new).norm() <= _NOISE_FACTOR * (noisy - new).norm() + _SAME_MODEL * old.norm())


def _same_step(now: list[float], stored: list[float]) -> bool:
    if len(now) != len(stored):
        return False
    # The loss is left out: adding a constant to it trains the same models.
    a, b = np.array(now[1:]), np.array(stored[1:])
    return bool(np.linalg.norm(a - b) <= _SAME_STEP * np.linalg.norm(b))


def require_same_split(recipe: Recipe, dataset: Any) -> None:
    """Refuse training data that is a split of the same size as the bank's, but of other samples."""
    split = split_digest(dataset)
    if split and recipe.get("data.split") not in (None, split) and recipe["data.size"] == len(dataset):
        raise InputError(
            "The data is split differently now than it was for the bank, so indices and queries mean other samples. "
            "Give random_split a generator with a fixed seed."
        )


def require_same_samples(samples: Samples, recipe: Recipe, fingerprint: str | None) -> None:
    """Refuse other training data than a bank's. One without a `fingerprint` is held to its recipe's digest."""
    if "data.size" not in recipe:  # a bank of dattri's says nothing about its data
        return
    if recipe["data.size"] != len(samples.dataset):
        raise InputError(
            f"The subsets are drawn from a dataset of {recipe['data.size']} samples, not {len(samples.dataset)}, so "
            "their indices would mean other samples. Pass the loop's own training data."
        )
    require_same_split(recipe, samples.dataset)
    if fingerprint is not None:
        same = samples.fingerprint.matches(Fingerprint.parse(fingerprint))
    else:
        loader = replace(samples, batch_size=recipe["data.batch_size"]).loader
        same = TrainingData(loader).recipe()["data.fingerprint"] == recipe["data.fingerprint"]
    if not same:
        raise InputError(
            "The training data is not that of the bank: its samples, their labels or their order differ, or its "
            "sampler covers other rows. Pass the loop's own training data, with or without its augmentation."
        )
