"""Showing and saving the samples themselves."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from lit_attrib.reports.style import draw_tile

_CHANNELS = (1, 3, 4)
_SMALLEST = 4  # pixels a side; anything less is a table of features


def as_picture(sample: Any, normalisation: tuple[Any, Any] | None) -> Image.Image | None:
    """The sample as an image, if it is one. Without a known `normalisation`, values outside [0, 1] are stretched."""
    if isinstance(sample, Image.Image):
        return sample.convert("RGB")
    pixels = _as_array(sample)
    if pixels is None or pixels.dtype.kind not in "fu":
        return None
    if pixels.ndim == 2 and (pixels.dtype == np.uint8 or pixels.shape[0] == pixels.shape[1]):
        pixels = pixels[None]
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS and pixels.shape[2] > 3:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or min(pixels.shape[:2]) < _SMALLEST:
        return None
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        if normalisation is not None and np.size(mean := _as_array(normalisation[0])) in (1, pixels.shape[2]):
            pixels = pixels * np.ravel(_as_array(normalisation[1])) + np.ravel(mean)
            pixels /= 255 if pixels.max() > 2 else 1
        elif pixels.min() < 0 or pixels.max() > 1:
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        pixels = (255 * pixels.clip(0, 1)).round().astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def save_sample(stem: Path, sample: Any) -> Path:
    """As .png for an image, .npy for numbers and .txt for anything else.

    There may be thousands, so each gets no draft of its own: `stem` must be in the draft of a folder.
    """
    array = None if isinstance(sample, Image.Image) else _as_array(sample)
    path = stem.with_suffix(".png" if isinstance(sample, Image.Image) else ".txt" if array is None else ".npy")
    path.parent.mkdir(exist_ok=True)
    try:
        if isinstance(sample, Image.Image):
            sample.save(path)
        elif array is None:
            path.write_text(str(sample), encoding="utf-8", errors="backslashreplace")
        else:
            np.save(path, array, allow_pickle=False)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def grid_figure(title: str, pictures: Sequence[Image.Image], captions: Sequence[str], columns: int = 8) -> Figure:
    rows = math.ceil(len(pictures) / columns)
    figure = Figure((1.45 * columns, 0.4 + 1.7 * rows), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1.7 * rows / (0.4 + 1.7 * rows)))
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        draw_tile(axes, number % columns + 0.5, 1.17 * (number // columns), picture, caption)
    axes.set(xlim=(0, columns), ylim=(1.17 * rows, 0))
    axes.set_axis_off()
    figure.suptitle(title, y=1 - 0.08 / (0.4 + 1.7 * rows))
    return figure


def _as_array(value: Any) -> Any:
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return None
    return array if array.dtype.kind in "biufc" else None
