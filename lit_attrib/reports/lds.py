"""Figures of retraining and of the linear datamodeling score."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lit_attrib.reports.style import BLUE, GREY


def loss_figure(low: np.ndarray, median: np.ndarray, high: np.ndarray, models: int) -> Figure:
    figure = Figure((6, 3.6), dpi=120, layout="constrained")
    axes, epochs = figure.subplots(), np.arange(len(median))
    axes.fill_between(epochs, low, high, color=BLUE, alpha=0.25, linewidth=0, label="range")
    axes.plot(epochs, median, color=BLUE, marker=".", label="median")
    axes.set(title=f"Training loss of {models} subset fits", xlabel="epoch", ylabel="mean loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False)
    return figure


def leaderboard_figure(leaderboard: pd.DataFrame) -> Figure:
    """A bar for each attributor's LDS, with its interval, its cost and the noise ceiling."""
    figure = Figure((6.5, 1.4 + 0.5 * len(leaderboard)), dpi=120, layout="constrained")
    axes, rows, ceiling = figure.subplots(), np.arange(len(leaderboard)), leaderboard["ceiling"].iloc[0]
    axes.barh(rows, leaderboard["lds"].fillna(0), height=0.6, color=BLUE, alpha=0.75)
    axes.hlines(rows, leaderboard["low"], leaderboard["high"], color="black", linewidth=2)
    for row, one in enumerate(leaderboard.itertuples()):
        label = "undefined" if np.isnan(one.lds) else f"{one.lds:.3f}  [{one.low:.3f}, {one.high:.3f}]"
        cost = "" if np.isnan(one.seconds) else f"\n{one.seconds:,.1f} s, {one.peak_megabytes:,.0f} MB"
        axes.text(1.02, row, label + cost, va="center", transform=axes.get_yaxis_transform())
    if not np.isnan(ceiling):
        axes.axvline(ceiling, color=GREY, linestyle="--", label=f"noise ceiling {ceiling:.3f}")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set_yticks(rows, leaderboard.index, parse_math=False)
    axes.set(xlim=(np.nanmin([-0.02, *leaderboard["low"]]) - 0.02, 1), ylim=(len(leaderboard) - 0.5, -0.5))
    axes.set_xlabel("LDS, with its 95% interval")
    return figure


def query_figure(
    name: str, target: str, per_query: np.ndarray, predicted: np.ndarray, actual: np.ndarray, indices: np.ndarray
) -> Figure:
    """The spread of the queries' correlations, and predicted against actual for the worst, middle and best."""
    figure = Figure((7, 6), dpi=120, layout="constrained")
    figure.suptitle(name, parse_math=False)
    spread, *panels = figure.subplots(2, 2).flat
    ranked = np.argsort(per_query)[: np.isfinite(per_query).sum()]
    spread.hist(per_query[ranked], bins=40, range=(-1, 1), color=BLUE)
    spread.set(title=f"{len(ranked)} queries", xlabel="Spearman correlation", ylabel="queries")
    picks = {"worst": 0, "median": len(ranked) // 2, "best": -1} if len(ranked) else {}
    for axes, (kind, place) in zip(panels, picks.items(), strict=False):
        query = ranked[place]
        axes.scatter(predicted[:, query], actual[:, query], s=12, color=BLUE, alpha=0.7)
        axes.set(title=f"{kind}: query {indices[query]}, {per_query[query]:.2f}", xlabel="summed scores of a subset")
        axes.set_ylabel(f"retrained {target}", parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure
