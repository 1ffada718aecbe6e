"""A regression's errors and intervals, in figures and words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lit_attrib.metrics.proportions import wilson_interval
from lit_attrib.reports.style import BLUE, GREY, short

_MOST_OUTPUTS = 4  # that are drawn


def on_errors(figures: Mapping[str, float], names: Sequence[str], r2: np.ndarray) -> list[str]:
    sentences = ["MAE is {mae:.4g}, RMSE {rmse:.4g} and R² {r2:.3f}.".format(**figures)]
    if np.isnan(figures["r2"]):
        sentences.append("R² is undefined, because the labels are all alike.")
    elif len(names) > 1:
        name = short(names[int(np.nanargmin(r2))], 30)
        sentences.append(f'Those are means over the outputs. The weakest is "{name}", with R² {np.nanmin(r2):.3f}.')
    if abs(figures["bias"]) > figures["mae"] / 4:
        side = "high" if figures["bias"] > 0 else "low"
        sentences.append(f"The predictions are too {side} by {abs(figures['bias']):.4g} on average.")
    return sentences


def on_intervals(covered: float, labels: int) -> str:
    low, high = wilson_interval(round(covered * labels), labels)
    verdict = "so they are too narrow" if high < 0.95 else "so they are too wide" if low > 0.95 else "as they should"
    return f"The model's 95% intervals hold {covered:.1%} of the labels, {verdict}."


def residuals_figure(title: str, points: pd.DataFrame) -> Figure:
    """A row for each of the first outputs."""
    outputs = list(points.groupby("output", sort=False))[:_MOST_OUTPUTS]
    figure = Figure((11, 0.5 + 3.2 * len(outputs)), dpi=110, layout="constrained")
    figure.suptitle(title)
    for (name, own), (fit, trend, spread) in zip(outputs, figure.subplots(len(outputs), 3, squeeze=False), strict=True):
        errors = own["prediction"] - own["label"]
        fit.scatter(own["label"], own["prediction"], 6, BLUE, alpha=0.4, linewidths=0)
        fit.axline((own["label"].mean(),) * 2, slope=1, color=GREY, linestyle="--", linewidth=1)
        fit.set(xlabel="label", ylabel="prediction")
        fit.set_title(short(str(name)) if len(outputs) > 1 else "", parse_math=False, loc="left")
        trend.scatter(own["prediction"], errors, 6, BLUE, alpha=0.4, linewidths=0)
        trend.axhline(0, color=GREY, linestyle="--", linewidth=1)
        trend.set(xlabel="prediction", ylabel="prediction - label")
        spread.hist(errors, 40, color=BLUE)
        spread.set(xlabel="prediction - label", ylabel=f"of {len(own):,} drawn")
    return figure


def intervals_figure(title: str, levels: np.ndarray, covered: np.ndarray) -> Figure:
    figure = Figure((5, 5), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.plot(levels, covered, "o-", color=BLUE, markersize=4)
    axes.set(title=title, xlim=(0, 1), ylim=(0, 1), xlabel="the interval's level", ylabel="labels inside it")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure
