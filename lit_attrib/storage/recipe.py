"""A bank's recipe: everything that decides its models, as named plain values."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

Recipe = Mapping[str, Any]
PAIRED = "paired"  # an entry that only a bank has whose subsets share the seeds of each run


def recipe_hash(recipe: Recipe) -> str:
    return hashlib.sha256(json.dumps(dict(recipe), sort_keys=True).encode()).hexdigest()[:16]


def differences(stored: Recipe, wanted: Recipe) -> list[str]:
    """One line for each entry on which two recipes disagree.

    >>> differences({"lr": 0.1, "seed": 0}, {"lr": 0.2, "seed": 0})
    ['lr: 0.1 in the bank, 0.2 now']
    """
    return [
        f"{key}: {stored.get(key)!r} in the bank, {wanted.get(key)!r} now"
        for key in sorted({*stored, *wanted})
        if stored.get(key) != wanted.get(key)
    ]
