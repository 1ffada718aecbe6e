"""Two runs side by side, as text and as a figure."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from lit_attrib.metrics.calibration import Bins
from lit_attrib.metrics.paired import Difference
from lit_attrib.metrics.proportions import wilson_interval
from lit_attrib.reports.classifier import pooled
from lit_attrib.reports.style import BLUE, GREY
from lit_attrib.reports.terminal import aligned

_COLOURS = (BLUE, "#d9822b")
_NAMES = {"ece": "ECE", "nll": "NLL", "mae": "MAE", "rmse": "RMSE", "r2": "R²", "iou": "IoU", "dice": "Dice"}
_HIGHER_IS_BETTER = ("accuracy", "r2", "iou", "dice")


def comparison_text(samples: int, fixed: int, broken: int, p_value: float, figures: Mapping[str, Difference]) -> str:
    rows = [["", "A", "B", "B - A", "95% interval", ""]]
    for name, figure in figures.items():
        low, high = figure.interval
        cells = [f"{figure.a:.4f}", f"{figure.b:.4f}", f"{figure.difference:+.4f}", f"{low:+.4f} to {high:+.4f}"]
        rows.append(
            [
                _NAMES.get(name, name),
                *cells[:2],
                *(["n/a"] * 2 if np.isnan(low) else cells[2:]),
                _verdict(name, figure, p_value, fixed > broken),
            ]
        )
    return "\n".join([_changes(samples, fixed, broken, p_value), "", *aligned(rows)])


def comparison_findings(
    samples: int, fixed: int, broken: int, p_value: float, figures: Mapping[str, Difference]
) -> list[str]:
    sentences = [_changes(samples, fixed, broken, p_value)]
    for name, figure in figures.items():
        verdict = _verdict(name, figure, p_value, fixed > broken)
        sentences.append(f"The {_NAMES.get(name, name)} is {figure.a:.4f} for A and {figure.b:.4f} for B: {verdict}.")
    return sentences


def _changes(samples: int, fixed: int, broken: int, p_value: float) -> str:
    p = "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
    return f"Of {samples:,} samples, B fixes {fixed:,} and breaks {broken:,} (McNemar's exact test: {p})."


def _verdict(name: str, figure: Difference, p_value: float, b_fixes_more: bool) -> str:
    low, high = figure.interval
    if np.isnan(low):
        return "the loss of some rows is infinite"
    # Accuracy goes by the exact test, which on few changes is stricter than the interval.
    clear, b_wins = (
        (p_value < 0.05, b_fixes_more)
        if name == "accuracy"
        else (low > 0 or high < 0, (low > 0) == (name in _HIGHER_IS_BETTER))
    )
    return "no clear difference" if not clear else "B is better" if b_wins else "A is better"


def overlaid_errors_figure(title: str, models: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure((6, 4.4), dpi=120, layout="constrained")
    axes, shares = figure.subplots(), np.linspace(0, 0.99, 200)
    for colour, (name, errors) in zip(_COLOURS, models.items(), strict=True):
        sizes = np.quantile(np.nan_to_num(abs(errors), nan=np.inf, posinf=np.inf), shares, method="lower")
        axes.plot(sizes, shares, color=colour, label=name)
    axes.legend(loc="lower right", edgecolor="white")
    axes.set(title=title, ylim=(0, 1), xlabel="absolute error", ylabel="share of the labels within it")
    return figure


def overlaid_reliability_figure(title: str, models: Mapping[str, Sequence[Bins]]) -> Figure:
    """Each model's bins, pooled over its labels, with Wilson intervals so that a thin bin does not mislead."""
    figure = Figure((5.4, 6), dpi=120, layout="constrained")
    diagram, histogram = figure.subplots(2, sharex=True, height_ratios=[3.5, 1])
    diagram.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    for side, (name, parts) in enumerate(models.items()):
        counts, confidence_sums, correct_sums = pooled(parts)
        sizes, hits, colour = counts[counts > 0], correct_sums[counts > 0], _COLOURS[side]
        confidence = confidence_sums[counts > 0] / sizes
        diagram.vlines(confidence, *np.transpose(list(map(wilson_interval, hits, sizes))), color=colour, alpha=0.35)
        diagram.plot(confidence, hits / sizes, color=colour, marker="os"[side], markersize=4, label=name, clip_on=False)
        lefts = (np.arange(len(counts)) + 0.05 + 0.45 * side) / len(counts)
        histogram.bar(lefts, counts, 0.45 / len(counts), align="edge", color=colour)
    diagram.legend(loc="best", edgecolor="white")
    diagram.set(title=title, xlim=(0, 1), ylim=(0, 1), ylabel="share correct, with its 95% interval")
    histogram.set(xlabel="confidence", ylabel="samples")
    return figure
