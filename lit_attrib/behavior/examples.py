"""What a test returns: examples, the files in them, and cases made by changing inputs."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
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


def perturb(
    inputs: Iterable[Any], change: Callable[..., Any], /, *args: Any, variants: int = 1, **options: Any
) -> list[list[Example]]:
    """A case for each input: the input, then `variants` results of `change(input, *args, **options)`.

    `inputs` holds texts, images, rows or `Example`s of them, or is a DataFrame. Images become `File`s. Where `change`
    returns None or changes nothing, the case will count as not applicable.

    Examples:
        >>> [[example.data for example in case] for case in perturb(["Fine"], str.upper)]
        [['Fine', 'FINE']]
    """
    variants = whole_number("variants", variants, least=1)
    if isinstance(inputs, str | Mapping):
        raise InputError("perturb takes a list of inputs. Put this one in a list.")
    cases = []
    for given in inputs.to_dict("records") if hasattr(inputs, "to_dict") and hasattr(inputs, "columns") else inputs:
        example = given if isinstance(given, Example) else Example(given)
        original = _plain(example.data)
        changed = [change(copy.deepcopy(original), *args, **options) for _ in range(variants)]
        others = [Example(_storable(original if one is None else _plain(one))) for one in changed]
        cases.append([replace(example, data=_storable(original)), *others])
    return cases


def _plain(data: Any) -> Any:
    """A table's row as a dict or a list, with None for what is missing. Anything else as it is."""
    if isinstance(data, File) and not isinstance(data.content, tuple):
        data = data.content
    if getattr(data, "ndim", None) == 1:
        data = data.to_dict() if hasattr(data, "to_dict") else as_array(data).tolist()
    if isinstance(data, dict):
        return {key: _cell(value) for key, value in data.items()}
    return [_cell(value) for value in data] if isinstance(data, list) else data


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and value != value else value


def _storable(data: Any) -> Any:
    return File(data) if isinstance(data, Image.Image | os.PathLike) or getattr(data, "ndim", 0) > 1 else data
