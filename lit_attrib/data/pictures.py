"""Pictures of any size and mode, made to fit a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from lit_attrib.data.pixels import Preparation
from lit_attrib.exceptions import InputError, listed
from lit_attrib.options import folded


@dataclass(frozen=True)
class Labelled:
    """Files, or arrays (height, width[, 3]) of bytes, and their labels."""

    pictures: Any
    labels: Sequence[int]
    classes: list[str]


class Pictures(Dataset[tuple[Tensor, int]]):
    """Each picture as the model wants it, with its label as the model numbers it. Read them through `loader`.

    Saved mistakes are drawn from the samples, with the `mean` and `std` undone. So a sample's channels are always red,
    green and blue, and for a model that takes them the other way round they are reversed in the batch.
    """

    def __init__(self, data: Labelled, module: Any, overrides: Mapping[str, Any]) -> None:
        self._pictures, self._prepare = data.pictures, Preparation(module, overrides, open_picture(data.pictures[0]))
        self.classes, self._labels = _as_the_model_numbers_them(data, getattr(module, "class_names", None))
        self.paths = data.pictures if isinstance(data.pictures[0], Path) else None
        black, white, red = map(self._prepare.of_colour, ("black", "white", "red"))
        self._reversed = len(red) == 3 and bool(red[2] > black[2])
        self.std = 1 / self._turned(white - black)
        self.mean = -self._turned(black) * self.std

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._turned(self._prepare(open_picture(self._pictures[index]))), self._labels[index]

    def loader(self, batch_size: int, **options: Any) -> DataLoader[Any]:
        return DataLoader(self, batch_size, collate_fn=self._collate, **options)

    def _collate(self, samples: list[tuple[Tensor, int]]) -> list[Tensor]:
        if len({pixels.shape for pixels, _ in samples}) > 1:
            raise InputError(
                "The model's processor leaves pictures in different sizes, so they make no batch. Set batch_size=1, "
                "or data.pad=true."
            )
        pixels, labels = default_collate(samples)
        return [self._turned(pixels), labels]

    def _turned(self, pixels: Tensor) -> Tensor:
        return pixels.flip(-3) if self._reversed else pixels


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
