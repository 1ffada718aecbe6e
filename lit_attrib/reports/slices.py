"""Figures of where a classifier's errors lie. Class names are drawn as they are, never as mathematics."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from lit_attrib.reports.style import draw_tile, short

_COLOURS = [colormaps["tab10"](number) for number in range(10) if number != 7] + ["black"]  # grey is for the rest
_REST = "#cccccc"

Groups = Sequence[tuple[str, np.ndarray]]  # each a name, and a mask of the points
Exemplar = tuple[Image.Image, int, str, str]  # a picture, its index, its label and the prediction


def map_figure(title: str, points: np.ndarray, by_class: Groups, by_slice: Groups, *, weak: bool) -> Figure:
    """The same points twice. The first ten groups get a colour."""
    figure = Figure((11, 6.2), dpi=120, layout="constrained")
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    _scatter(left, "By true class", points, by_class, "other classes")
    _scatter(
        right, "By weak slice" if weak else "By slice; none is significantly weak", points, by_slice, "other slices"
    )
    return figure


def _scatter(axes: Axes, title: str, points: np.ndarray, groups: Groups, rest_name: str) -> None:
    size, rest = float(np.clip(8000 / len(points), 12, 45)), np.ones(len(points), dtype=bool)
    (x, y), marks, names = points.T, [], []
    for (name, members), colour in zip(groups, _COLOURS, strict=False):
        marks.append(axes.scatter(x[members], y[members], s=size, color=colour, linewidths=0, zorder=2))
        names.append(name)
        rest &= ~members
    if rest.any():
        marks.append(axes.scatter(x[rest], y[rest], s=size, color=_REST, linewidths=0))
        names.append(rest_name)
    # The space keeps a name that begins with an underscore in the legend.
    labels = [f" {short(name, 40)}" for name in names]
    columns = max(2, min(5, 72 // (4 + max(map(len, labels)))))  # a panel is some 72 characters wide
    legend = axes.legend(
        marks,
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=columns,
        frameon=False,
        fontsize=8,
        handletextpad=0,
        columnspacing=0.5,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(title=title, xticks=[], yticks=[])  # t-SNE's axes have no meaning


def exemplars_figure(title: str, rows: Sequence[tuple[str, Sequence[Exemplar]]]) -> Figure:
    """Each row is a heading and its exemplars."""
    columns, height = max(4, *(len(tiles) for _, tiles in rows)), 0.5 + 1.5 * len(rows)
    figure = Figure((1.25 * (columns + 1.5), height), dpi=110)
    figure.suptitle(title, y=1 - 0.12 / height)
    axes = figure.add_axes((0, 0, 1, 1 - 0.5 / height))
    for number, (heading, tiles) in enumerate(rows):
        top = 1.2 * number
        axes.text(-1.4, top + 0.42, heading, va="center", fontsize=9, parse_math=False)
        for column, (picture, index, label, prediction) in enumerate(tiles):
            caption = f"{short(label, 11)} (#{index})\nas {short(prediction, 14)}"
            draw_tile(axes, column + 0.5, top, picture, caption)
    axes.set(xlim=(-1.5, columns), ylim=(1.2 * len(rows), 0))
    axes.set_axis_off()
    return figure
