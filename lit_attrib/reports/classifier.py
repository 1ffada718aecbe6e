"""Figures of a classifier's calibration and mistakes. Class names are drawn as they are, never as mathematics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from lit_attrib.metrics.calibration import Bins
from lit_attrib.reports.style import BLUE, GREY, short

_RED = "#c8553d"
_MOST_LABELLED = 20  # classes whose cells get a number; thousands of labels take seconds


def pooled(parts: Sequence[Bins]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts, confidence sums and correct sums of all labels together."""
    counts, confidence, correct = np.sum([[b.counts, b.confidence_sums, b.correct_sums] for b in parts], axis=0)
    return counts, confidence, correct


def reliability_figure(
    title: str, counts: np.ndarray, confidence_sums: np.ndarray, correct_sums: np.ndarray, note: str
) -> Figure:
    figure = Figure((5.4, 6), dpi=120, layout="constrained")
    diagram, histogram = figure.subplots(2, sharex=True, height_ratios=[3.5, 1])
    filled, width = counts > 0, 1 / len(counts)
    centres, sizes = (np.flatnonzero(filled) + 0.5) * width, counts[filled]
    accuracy, confidence = correct_sums[filled] / sizes, confidence_sums[filled] / sizes
    diagram.bar(centres, accuracy, 0.92 * width, color=BLUE, label="observed")
    diagram.bar(
        centres, confidence - accuracy, 0.92 * width, accuracy, color=_RED, alpha=0.45, label="gap to confidence"
    )
    diagram.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    diagram.text(0.02, 0.98, note, va="top", fontsize=9, bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0})
    diagram.legend(loc="upper left", bbox_to_anchor=(0, 0.85), fontsize=9, edgecolor="white")
    diagram.set(title=title, xlim=(0, 1), ylim=(0, 1), ylabel="share correct")
    bars = histogram.bar(centres, sizes, 0.92 * width, color=GREY)
    if len(counts) <= _MOST_LABELLED:
        histogram.bar_label(bars, fmt="%d", fontsize=6.5)
    histogram.set(xlabel="confidence", ylabel="samples", ylim=(0, 1.25 * sizes.max(initial=1)))
    return figure


def matrix_figure(title: str, counts: np.ndarray, names: Sequence[str], normalised: bool) -> Figure:
    side = 4.5 + 0.15 * len(names)
    figure = Figure((side + 0.8, side), dpi=120, layout="constrained")
    axes = figure.subplots()
    values = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) if normalised else counts
    top = 1 if normalised else max(counts.max(), 1)
    # On a root scale, the few mistakes stay visible beside the diagonal.
    image = axes.imshow(values, cmap="Blues", norm=PowerNorm(0.5, 0, top))
    figure.colorbar(image, shrink=0.8, label="share of the true class" if normalised else "samples")
    labels = [short(name) for name in names]
    slanted: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, labels)) > 2 else {}
    axes.set_xticks(range(len(names)), labels, parse_math=False, fontsize=9, **slanted)
    axes.set_yticks(range(len(names)), labels, parse_math=False, fontsize=9)
    axes.set(title=title, xlabel="prediction", ylabel="truth")
    for row, column in np.argwhere(counts).tolist() if len(names) <= _MOST_LABELLED else ():
        value = values[row, column]
        text = (f"{value:.2f}" if value >= 0.005 else "<.01") if normalised else str(value)
        colour = "white" if value > 0.35 * top else "black"
        axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour, in_layout=False)
    return figure


def bars_figure(title: str, bars: Sequence[tuple[str, float]]) -> Figure:
    figure = Figure((8, 1.5 + 0.25 * len(bars)), dpi=120, layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(bars)), [count for _, count in bars], color=BLUE), fontsize=8, padding=2)
    axes.set_yticks(range(len(bars)), [short(label, 64) for label, _ in bars], parse_math=False, fontsize=8)
    axes.invert_yaxis()
    axes.set_xlabel("mistakes")
    return figure


def curves_figure(title: str, curves: Sequence[tuple[Any, ...]]) -> Figure:
    """Each curve is a name, then false-positive rates, recalls and precisions."""
    figure = Figure((6.6, 4.4), dpi=120, layout="constrained")
    figure.suptitle(title)
    roc, precision_recall = figure.subplots(1, 2)
    for _, false_rate, recall, precision in curves:
        roc.plot([0, *false_rate], [0, *recall], linewidth=1.2)
        precision_recall.step([0, *recall], [precision[0], *precision], where="pre", linewidth=1.2)
    names = [f" {short(curve[0])}" for curve in curves]
    columns = 5 if max(map(len, names), default=0) <= 11 else 3
    legend = figure.legend(roc.get_lines(), names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    roc.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    roc.set(title="ROC", xlabel="false-positive rate", ylabel="recall")
    precision_recall.set(title="Precision and recall", xlabel="recall", ylabel="precision", ylim=(0, 1.03))
    return figure
