"""The pictures of the counterfactual benchmark."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

_MOST_SAMPLES = 60
_TILES = 20  # across a figure
_ZOOM, _MARGIN, _DPI = 2, 3, 100
_FRAME = (0.23, 0.43, 0.65)


def counterfactual_figure(name: str, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Each original in a frame, and to its right its counterfactuals. `pairs` has both, as (H, W) in [-1, 1]."""
    groups = [list(group) for _, group in itertools.groupby(pairs, lambda pair: pair[0].tobytes())][:_MOST_SAMPLES]
    strips = [[_tile(group[0][0], _FRAME), *(_tile(edited, 1.0) for _, edited in group)] for group in groups]
    sheet = _sheet(strips) if strips else np.ones((1, 800, 3))
    height, width = sheet.shape[0] + 40, max(sheet.shape[1], 800)
    figure = Figure((width / _DPI, height / _DPI), dpi=_DPI)
    figure.subplots_adjust(0, 0, 1, sheet.shape[0] / height)
    axes = figure.subplots()
    axes.imshow(sheet, interpolation="nearest")
    axes.set_axis_off()
    caption = "originals (framed) and the counterfactuals that count" if strips else "no successful counterfactuals"
    figure.suptitle(f"{name}: {caption}", y=1 - 10 / height, parse_math=False)
    return figure


def _tile(image: np.ndarray, frame: float | tuple[float, ...]) -> np.ndarray:
    grey = np.kron((image.clip(-1, 1) + 1) / 2, np.ones((_ZOOM, _ZOOM)))
    tile = np.full((grey.shape[0] + 2 * _MARGIN, grey.shape[1] + 2 * _MARGIN, 3), frame)
    tile[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = grey[..., None]
    return tile


def _sheet(strips: list[list[np.ndarray]]) -> np.ndarray:
    """Strips of tiles, in as many aligned columns as fit."""
    side, longest = len(strips[0][0]), max(map(len, strips))
    columns = min(max(_TILES // longest, 1), len(strips))
    height, width = side + 2 * _MARGIN, longest * side + side // 4
    sheet = np.ones((math.ceil(len(strips) / columns) * height, columns * width, 3))
    for number, strip in enumerate(strips):
        top, left = number // columns * height, number % columns * width + side // 8
        sheet[top : top + side, left : left + len(strip) * side] = np.hstack(strip)
    return sheet
