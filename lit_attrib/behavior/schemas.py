"""What a test returns."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import as_path


@dataclass
class Example:
    """One input. Each field is any JSON value, and may hold `File`s."""

    data: Any
    label: Any = None
    metadata: Any = None


class File:
    """A large input, which is stored without loss beside the suite's JSON and checked by its hash.

    Models and judges get a path back as the absolute path of the suite's copy, a Pillow image as a Pillow image, and
    an array or tensor as a NumPy array.
    """

    def __init__(self, content: Any) -> None:
        # Copied now, since a test may go on to reuse its buffer or its file name.
        self.content: Any
        if isinstance(content, str | os.PathLike):
            if not (path := as_path(content)).is_file():
                raise InputError(f"There is no file {path.absolute()}. Start from Path(__file__).parent or cache_dir.")
            self.content = path.suffix, path.read_bytes()
        elif isinstance(content, Image.Image):
            self.content = content.copy()
        else:
            self.content = as_array(content).copy()
            if self.content.dtype.kind not in "biuf" or not self.content.ndim:
                raise InputError(f"File takes a path, an image or an array of numbers, not {content!r:.60}.")


def as_array(value: Any) -> np.ndarray:
    """Also of a torch tensor on any device, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)
