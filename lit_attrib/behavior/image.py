"""Changes to an image, which keep its type, size and precision.

An image is a Pillow image, an array (height, width) with channels last or first, or a tensor with channels first.
An amount is a number, or a pair (low, high) from which each call draws one.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from lit_attrib.behavior.examples import as_array
from lit_attrib.exceptions import InputError

__all__ = ["blur", "brightness", "flip", "noise", "rotate", "shift"]

Amount = float | Sequence[float]
Limits = Sequence[float] | None
_CHANNELS = (1, 2, 3, 4)


def rotate(image: Any, degrees: Amount = (-5, 5)) -> Any:
    """Anticlockwise about the centre. Corners repeat the edge, which suits any background and any normalisation."""
    angle = _drawn(degrees)
    return _edited(image, lambda pixels: ndimage.rotate(pixels, angle, reshape=False, order=1, mode="nearest"))


def shift(image: Any, right: Amount = 0, down: Amount = 0) -> Any:
    """By whole pixels. The edge is repeated."""
    offsets = round(_drawn(down)), round(_drawn(right)), 0
    return _edited(image, lambda pixels: ndimage.shift(pixels, offsets, order=0, mode="nearest"))


def flip(image: Any, *, vertical: bool = False) -> Any:
    return _edited(image, lambda pixels: np.flip(pixels, 0 if vertical else 1))


def blur(image: Any, sigma: Amount = 1.0) -> Any:
    """With a Gaussian of `sigma` pixels."""
    width = _drawn(sigma)
    return _edited(image, lambda pixels: ndimage.gaussian_filter(pixels, (width, width, 0), mode="nearest"))


def brightness(image: Any, factor: Amount = (0.8, 1.2), *, limits: Limits = None) -> Any:
    """Multiply the distance from black. `limits` are black and white, for an image that has been normalised."""
    scale, (black, white) = _drawn(factor), limits or _limits(image)
    return _edited(image, lambda pixels: (black + scale * (pixels - black)).clip(black, white), alpha=False)


def noise(image: Any, std: Amount = 0.05, *, limits: Limits = None) -> Any:
    """Add Gaussian noise whose `std` is a share of the range from black to white."""
    share, (black, white) = _drawn(std), limits or _limits(image)
    spread = share * (white - black)
    return _edited(image, lambda pixels: np.random.normal(pixels, spread).clip(black, white), alpha=False)


def _drawn(amount: Amount) -> float:
    return random.uniform(*amount) if isinstance(amount, Sequence) else amount


def _limits(image: Any) -> tuple[float, float]:
    """Those of its unsigned type; else 0 and 1 if the image lies within them; else its own extremes."""
    pixels = as_array(_with_true_colours(image))
    if pixels.dtype.kind == "u":
        return 0, np.iinfo(pixels.dtype).max
    low, high = float(pixels.min()), float(pixels.max())
    return (0, 1) if low >= 0 and high <= 1 else (low, high)


def _with_true_colours(image: Any) -> Any:
    """A palette's numbers cannot be blended."""
    if isinstance(image, Image.Image) and image.mode in ("P", "1"):
        return image.convert("L" if image.mode == "1" else "RGBA" if "transparency" in image.info else "RGB")
    return image


def _edited(image: Any, edit: Callable[[np.ndarray], np.ndarray], *, alpha: bool = True) -> Any:
    """Apply `edit` to float64 pixels (height, width, channels). Without `alpha`, Pillow's transparency stays."""
    image = _with_true_colours(image)
    original, is_tensor = as_array(image), hasattr(image, "new_tensor")
    if original.ndim not in (2, 3) or original.dtype.kind not in "biuf":
        raise InputError(f"{image!r:.60} is no image. Give a Pillow image, or an array or tensor with 2 or 3 axes.")
    first = original.ndim == 3 and (is_tensor or original.shape[2] not in _CHANNELS)
    if first and not is_tensor and original.shape[0] not in _CHANNELS:
        raise InputError(f"The channels of an array {original.shape} cannot be told. Give a tensor, channels first.")
    pixels = np.moveaxis(original, 0, 2) if first else np.atleast_3d(original)
    edited = edit(pixels.astype(np.float64))
    if not alpha and isinstance(image, Image.Image) and image.mode.endswith("A"):
        edited[..., -1] = pixels[..., -1]
    edited = np.moveaxis(edited, 2, 0) if first else edited.reshape(original.shape)
    result = np.ascontiguousarray(edited if original.dtype.kind == "f" else edited.round(), original.dtype)
    if isinstance(image, Image.Image):
        return Image.frombytes(image.mode, image.size, result.tobytes())
    return image.new_tensor(result) if is_tensor else result
