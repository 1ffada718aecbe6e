"""The binary version of CIFAR-10 (Krizhevsky, Nair and Hinton). The Python version is a pickle, and is never read."""

from pathlib import Path

import numpy as np

from lit_attrib.data.pictures import Labelled
from lit_attrib.exceptions import InputError

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_RECORD = 1 + 3 * 32 * 32


def find_test_batch(root: Path) -> Path | None:
    if any((root / folder / "test_batch").is_file() for folder in ("", "cifar-10-batches-py")):
        raise InputError(f"{root} has CIFAR-10's Python version, which is a pickle. Get its binary version instead.")
    candidates = (root / folder / "test_batch.bin" for folder in ("", "cifar-10-batches-bin"))
    return next(filter(Path.is_file, candidates), None)


def read_batch(path: Path) -> Labelled:
    content = np.fromfile(path, dtype=np.uint8)
    if not len(content) or len(content) % _RECORD or content[::_RECORD].max() >= len(CLASSES):
        raise InputError(f"{path} is truncated, or no CIFAR-10 batch of {_RECORD}-byte records. Unpack it again.")
    records = content.reshape(-1, _RECORD)
    return Labelled(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0].tolist(), CLASSES)
