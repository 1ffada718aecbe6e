"""Points for TensorBoard's projector, with a row of facts and a thumbnail each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lit_attrib.reports.writer import ReportWriter

_SIDE = 48  # pixels; the viewer takes a sheet of up to 8,192 a side, which holds 28,900 of these
_LONGEST = 200  # characters of a fact

# For each point, its facts and its thumbnail.
Details = Callable[[], tuple[Sequence[Sequence[Any]], Sequence[Image.Image | None]]]


def project(
    writer: ReportWriter, name: str, step: int, points: np.ndarray, header: Sequence[str], details: Details
) -> None:
    """`details` may be slow, and is not called without a TensorBoard logger. `name` must be new at this `step`."""
    if not writer.tensorboards:
        return
    rows, thumbnails = details()
    facts = [[_fact(value) for value in row] for row in rows]
    for board in writer.tensorboards:
        board.events.add_embedding(points, facts, _sheet(thumbnails), step, name, list(header))


def thumbnail(picture: Image.Image) -> Image.Image:
    """Small enough to keep thousands of."""
    small = picture.copy()
    small.thumbnail((_SIDE, _SIDE))
    return small


def _sheet(thumbnails: Sequence[Image.Image | None]) -> Tensor | None:
    """(points, 3, side, side) in [0, 1]: the viewer wants squares of one size. A missing one is grey."""
    side = max((max(picture.size) for picture in thumbnails if picture), default=0)
    if not side:
        return None
    grey = Image.new("RGB", (side, side), "grey")
    squares = [ImageOps.pad(picture.convert("RGB"), grey.size) if picture else grey for picture in thumbnails]
    # The writer multiplies by 255 and rounds down.
    return (torch.from_numpy(np.array(squares)).permute(0, 3, 1, 2) + 0.5).div(255).clamp(max=1)


def _fact(value: Any) -> str:
    """A tab or a line break would shift every later row, and the viewer drops a blank at the end of a line."""
    text = " ".join(str(value).split())[:_LONGEST] or "-"
    return text.encode(errors="backslashreplace").decode()
