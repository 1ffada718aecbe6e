"""A mark of a pass's inputs, by which two tables with equal indices and labels can still be told apart."""

import hashlib
from pathlib import Path

import numpy as np

from lit_attrib.callbacks.passes import Pass
from lit_attrib.isolation import seeded
from lit_attrib.samples.batches import leaves
from lit_attrib.storage.describe import digest

_SAMPLES = 8
_BYTES = 2**20  # of each file, which may be a video


def fingerprint(done: Pass, *, read_dataset: bool) -> str | None:
    """`kind:digest` of a few evenly spread samples. Files come first, since no preprocessing changes them."""
    table = done.table
    if not len(table) or done.inputs is not None or (table.index < 0).any():
        return None
    _, first_rows = np.unique(table.source_index.numpy(), return_index=True)
    rows = first_rows[np.unique(np.linspace(0, len(first_rows) - 1, _SAMPLES).astype(int))].tolist()
    try:
        if table.sources and all(Path(table.sources[row]).is_file() for row in rows):
            return f"files:{digest(_start_of(Path(table.sources[row])) for row in rows)}"
        if not read_dataset:
            return None
        with seeded(0):
            parts = [part for row in rows for part in leaves(done.input(int(table.index[row])))]
        kind = f"{getattr(parts[0], 'dtype', type(parts[0]).__name__)}{list(getattr(parts[0], 'shape', ()))}"
        return f"{kind}:{digest(parts)}"
    except Exception:  # some datasets can be read only by a loader's workers, which is no reason to end a fit
        return None


def _start_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_BYTES)).hexdigest()
