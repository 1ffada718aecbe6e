"""Pictures of any size and mode, made to fit a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from lit_attrib.exceptions import InputError, listed
from lit_attrib.options import folded, whole_number

_LARGEST_NATIVE = 224


@dataclass(frozen=True)
class ImageFormat:
    """What a model wants to see, which it states in its attribute `image_format`, a dict of these fields."""

    size: int | None = None  # of the square; None keeps that of the first picture, up to 224
    min_size: int = 1  # smaller squares are padded
    channels: int = 3
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        if self.size is not None:
            whole_number("size", self.size, least=1)
        if self.channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, not {self.channels!r}.")
        for name, given in [("mean", self.mean), ("std", self.std)]:
            values = np.ravel(given)
            if values.dtype.kind not in "iuf" or len(values) not in (1, self.channels):
                raise InputError(f"{name} must be one number, or one for each of {self.channels} channels: {given!r}.")
        if min(np.ravel(self.std)) <= 0:
            raise InputError(f"std must be above 0, not {self.std!r}.")


@dataclass(frozen=True)
class Labelled:
    """Files, or arrays (height, width[, 3]) of bytes, and their labels."""

    pictures: Any
    labels: Sequence[int]
    classes: list[str]


class Pictures(Dataset[tuple[Tensor, int]]):
    """Each picture padded to a square, resized, given the model's channels and normalised."""

    def __init__(self, data: Labelled, module: Any, overrides: Mapping[str, Any]) -> None:
        stated = dict(getattr(module, "image_format", {})) | {k: v for k, v in overrides.items() if v is not None}
        self._format, self._pictures = ImageFormat(**stated), data.pictures
        self._size = self._format.size or min(max(open_picture(data.pictures[0]).size), _LARGEST_NATIVE)
        self.classes, self._labels = _as_the_model_numbers_them(data, getattr(module, "class_names", None))
        self.paths = data.pictures if isinstance(data.pictures[0], Path) else None
        self.mean, self.std = (torch.tensor(v).float().view(-1, 1, 1) for v in (self._format.mean, self._format.std))

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        picture = open_picture(self._pictures[index]).convert("L" if self._format.channels == 1 else "RGB")
        picture = ImageOps.pad(picture, (self._size, self._size), Image.Resampling.BILINEAR)
        margin = max(0, self._format.min_size - self._size)
        picture = ImageOps.expand(picture, (margin // 2,) * 2 + (margin - margin // 2,) * 2)
        pixels = torch.tensor(np.atleast_3d(np.asarray(picture))).permute(2, 0, 1) / 255
        return (pixels - self.mean) / self.std, self._labels[index]


def open_picture(picture: Path | np.ndarray) -> Image.Image:
    """Decoded, upright, and in 8 bits."""
    if isinstance(picture, np.ndarray):
        return Image.fromarray(picture)
    with Image.open(picture) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits rather than scale them
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image


def _as_the_model_numbers_them(data: Labelled, known: Sequence[str] | None) -> tuple[list[str], list[Any]]:
    """By name if the model knows them, so that the folders `3` and `7` are not its classes 0 and 1."""
    if known is None:
        return data.classes, [int(label) for label in data.labels]
    by_name = {folded(name): number for number, name in enumerate(known)}
    by_name |= {name: number for number, name in enumerate(known)}  # for a model with both "a" and "A"
    numbers = {name: by_name.get(name, by_name.get(folded(name))) for name in data.classes}
    unknown = [name for name, number in numbers.items() if number is None]
    if not unknown:
        return list(known), [numbers[data.classes[label]] for label in data.labels]
    if len(data.classes) > len(known):
        raise InputError(
            f"The data has {len(data.classes)} classes and the model {len(known)}. Choose a model that fits."
        )
    if len(unknown) < len(numbers):
        raise InputError(
            f"The model knows some of the data's classes, but not {listed(unknown)}. Name each folder after one of "
            f"its class_names: {listed(known)}."
        )
    return data.classes, [int(label) for label in data.labels]
