"""The worst spans, images and errors of a pass, drawn from their stored form alone."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image

from lit_attrib.reports.frames import show_frame
from lit_attrib.reports.regression import residuals_figure
from lit_attrib.reports.style import BLUE, short
from lit_attrib.reports.terminal import printable
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.stored import StoredResult

_SPANS, _LETTERS = 10, 130  # that are drawn, and that fit a line
_LETTER_WIDTH = 0.602  # of the monospace font, in units of its size
_ACROSS, _MOST_NAMED = 2, 30  # images beside each other, and classes in the legend


def show_worst(writer: ReportWriter, stored: StoredResult, title: Callable[[str], str]) -> None:
    stored.write(writer.folder)
    tables, kind = stored.tables, stored.figures["kind"]
    if kind == "tokens":
        show_frame(writer, "worst/spans", tables["spans"])
        writer.figure("worst/spans", _spans_figure(title("The worst spans"), tables["spans"], tables["tokens"]))
    elif kind == "pixels":
        show_frame(writer, "worst/images", tables["images"])
        if stored.previews["truth"]:
            writer.figure("worst/images", _images_figure(title("The worst images"), stored))
    else:
        show_frame(writer, "worst/errors", tables["errors"])
        writer.figure("regression/residuals", residuals_figure(title("Residuals"), tables["residuals"]))


def on_overlap(figures: Mapping[str, float], names: Sequence[str], iou: np.ndarray) -> list[str]:
    sentences = [f"IoU is {figures['segmentation/iou']:.3f} and Dice {figures['segmentation/dice']:.3f}."]
    if len(names) > 2 and not np.isnan(iou).all():
        weakest = int(np.nanargmin(iou))
        sentences.append(f'The weakest class is "{short(names[weakest], 30)}", with an IoU of {iou[weakest]:.3f}.')
    return sentences


def on_summary(kind: str, measures: Sequence[str]) -> str:
    whose = "the logits of single pixels are" if kind == "pixels" else "so many tokens' logits are"
    return f"These figures are NaN, because {whose} not kept: {', '.join(measures)}."


def colours_of(classes: int) -> list[str]:
    palette = (
        colormaps["tab20"](np.r_[0:20:2, 1:20:2])
        if classes <= 20
        else colormaps["turbo"](np.arange(classes) * 0.618 % 1)
    )
    return [to_hex(colour) for colour in palette[:classes]]


def overlay(picture: Image.Image | None, mask: np.ndarray, colours: Sequence[str]) -> Image.Image:
    """The picture, tinted by the colour of each pixel's class. It stays as it is where the mask has -1."""
    size = mask.shape[1], mask.shape[0]
    pixels = np.asarray((picture or Image.new("L", size, 128)).convert("RGB").resize(size))
    tinted = 0.35 * pixels + 0.65 * 255 * to_rgba_array(list(colours))[mask, :3]
    return Image.fromarray(np.where(mask[..., None] < 0, pixels, tinted).astype(np.uint8))


def _spans_figure(title: str, spans: pd.DataFrame, tokens: pd.DataFrame) -> Figure:
    """In a monospace font, so that each token's place follows from the letters before it."""
    lines: list[tuple[str, list[tuple[int, str, float]]]] = []
    for span in spans.head(_SPANS).to_dict("records"):
        lines.append((f"#{span['index']}, {span['loss']:.2f}", []))
        column, own = 0, tokens[tokens["span"] == span["span"]]
        for text, loss in zip(own["text"], own["loss"], strict=True):
            text = printable(text)[:_LETTERS]
            if column + len(text) > _LETTERS:
                lines.append(("", []))
                column = 0
            lines[-1][1].append((column, text, loss))
            column += len(text)
        lines.append(("", []))
    size, margin, largest = 9, 16, tokens["loss"].replace(np.inf, np.nan).max() or 1
    figure = Figure(((_LETTERS + margin + 2) * _LETTER_WIDTH * size / 72, 0.2 * (len(lines) + 3)), dpi=120)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-margin, _LETTERS + 2), ylim=(len(lines), -3))
    axes.text(
        _LETTERS / 2 - margin / 2,
        -1.7,
        f"{title}. The reddest token has a loss of {largest:.1f}",
        ha="center",
        fontsize=11,
    )
    for row, (caption, words) in enumerate(lines):
        axes.text(-1, row, caption, ha="right", va="center", fontsize=size, color=BLUE)
        for column, text, loss in words:
            shade = colormaps["Reds"](0.6 * min(loss / largest, 1)) if loss == loss else "white"
            axes.add_artist(Rectangle((column, row - 0.45), len(text), 0.9, color=shade, linewidth=0))
            axes.text(column, row + 0.22, text, family="monospace", fontsize=size, parse_math=False)
    axes.set_axis_off()
    return figure


def _images_figure(title: str, stored: StoredResult) -> Figure:
    """Each image beside its true and its predicted mask."""
    shown, names = stored.previews, stored.figures["class_names"]
    images = [row for row in stored.tables["images"].to_dict("records") if row["index"] in shown["truth"]]
    first = shown["truth"][images[0]["index"]]
    assert isinstance(first, Image.Image)
    height, rows = float(np.clip(first.height / first.width, 0.4, 1.2)), math.ceil(len(images) / _ACROSS)
    step, width = height + 0.16, 3.2 * _ACROSS - 0.1
    figure = Figure((1.8 * width, 1.8 * step * rows + 1.1), dpi=100)
    axes = figure.add_axes((0, 0.7 / figure.get_figheight(), 1, 1.8 * step * rows / figure.get_figheight()))
    for number, image in enumerate(images):
        left, top = 3.2 * (number % _ACROSS), step * (number // _ACROSS) + 0.15
        captions = f"#{image['index']}, loss {image['loss']:.2f}", "truth", f"prediction, IoU {image['iou']:.2f}"
        for place, (name, caption) in enumerate(zip(("input", "truth", "prediction"), captions, strict=True)):
            axes.imshow(
                np.asarray(shown[name][image["index"]]),
                extent=(left + place + 0.02, left + place + 1, top + height, top),
            )
            axes.text(left + place + 0.5, top - 0.03, caption, ha="center", fontsize=9)
    axes.set(xlim=(-0.05, width - 0.05), ylim=(step * rows, 0), aspect="auto")
    axes.set_axis_off()
    figure.suptitle(title, y=1 - 0.1 / figure.get_figheight())
    if 2 < len(names) <= _MOST_NAMED:
        patches, labels = (
            [Patch(color=colour) for colour in stored.figures["colours"]],
            [f" {short(name, 14)}" for name in names],
        )
        for text in figure.legend(patches, labels, loc="lower center", ncols=10, frameon=False, fontsize=8).get_texts():
            text.set_parse_math(False)
    return figure
