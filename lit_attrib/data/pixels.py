"""From a picture to the numbers that a model wants: by its own processor, or else by padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number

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


class Preparation:
    """Turns a picture into a tensor (channels, height, width) for `model`.

    Args:
        model: May have an `image_format`, and a transformers `image_processor`.
        overrides: `pad` and fields of `ImageFormat`. Each that is not None takes the place of that step of the model's.
        first: The first picture, whose size is kept if nothing states one.
    """

    def __init__(self, model: Any, overrides: Mapping[str, Any], first: Image.Image) -> None:
        given = {name: value for name, value in overrides.items() if value is not None}
        pad = given.pop("pad", False)
        self._format = ImageFormat(**dict(getattr(model, "image_format", {})) | given)
        self._processor: Any = getattr(model, "image_processor", None)
        self._size = self._format.size or min(max(first.size), _LARGEST_NATIVE)
        self._pads = self._processor is None or pad or "size" in given
        self._normalises = self._processor is None or "mean" in given or "std" in given

    def __call__(self, picture: Image.Image) -> Tensor:
        picture = picture.convert("L" if self._format.channels == 1 else "RGB")
        picture = self._padded(picture) if self._pads else picture
        if self._processor is None:
            pixels = torch.tensor(np.atleast_3d(np.asarray(picture))).permute(2, 0, 1) / 255
        else:
            pixels = self._processed(picture)
        if not self._normalises:
            return pixels
        mean, std = (torch.tensor(values).float().view(-1, 1, 1) for values in (self._format.mean, self._format.std))
        return (pixels - mean) / std

    def of_colour(self, colour: str) -> Tensor:
        """What a colour becomes, (channels, 1, 1). A processor's settings alone do not tell."""
        pixels = self(Image.new("RGB", (self._size, self._size), colour))
        return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2].view(-1, 1, 1)

    def _padded(self, picture: Image.Image) -> Image.Image:
        picture = ImageOps.pad(picture, (self._size, self._size), Image.Resampling.BILINEAR)
        margin = max(0, self._format.min_size - self._size)
        return ImageOps.expand(picture, (margin // 2,) * 2 + (margin - margin // 2,) * 2)

    def _processed(self, picture: Image.Image) -> Tensor:
        ours = {"do_resize": self._pads, "do_center_crop": self._pads, "do_normalize": self._normalises}
        # A processor complains of a switch that it does not have.
        off = {step: False for step, done in ours.items() if done and getattr(self._processor, step, False)}
        return self._processor(picture, return_tensors="pt", **off)["pixel_values"][0].float()
