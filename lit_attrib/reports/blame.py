"""Mistakes beside the training samples behind them, and likely label errors."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from lit_attrib.reports.findings import DOUBTFUL, on_audit, on_blame
from lit_attrib.reports.frames import show_frame
from lit_attrib.reports.samples import grid_figure
from lit_attrib.reports.style import draw_tile
from lit_attrib.reports.writer import ReportWriter

Look = Callable[[int], Any]  # from a dataset index to its picture, or whatever else the input is
_SIDE, _ROWS, _SUSPECTS = 5, 12, 24  # the most that are drawn
_COLOURS = {"towards": "#b5372e", "back": "#2c7a4b"}


def show_blame(
    writer: ReportWriter, errors: pd.DataFrame, samples: pd.DataFrame, ranking: pd.DataFrame, query: Look, train: Look
) -> None:
    pictured = isinstance(query(int(errors["query"].iloc[0])), Image.Image)
    writer.say("blame", *on_blame(errors.to_dict("records"), ranking["index"][ranking["score"] < 0].tolist()))
    show_frame(writer, "blame/errors", _with_text(errors, "query", query))
    show_frame(writer, "blame/samples", _with_text(samples, "index", train))
    show_frame(writer, "blame/ranking", ranking)
    if pictured:
        writer.figure("blame/rows", _rows_figure(errors.head(_ROWS), samples[samples["rank"] <= _SIDE], query, train))


def show_audit(writer: ReportWriter, samples: pd.DataFrame, queries: pd.DataFrame, train: Look) -> None:
    probability = samples["held_out_probability"]
    doubted, verdicts = samples["index"][probability < DOUBTFUL].tolist(), queries["verdict"].value_counts().to_dict()
    writer.say("audit", *on_audit(doubted, int(probability.count()), verdicts))
    show_frame(writer, "audit/train", samples)
    show_frame(writer, "audit/queries", queries)
    suspects = samples.dropna().head(_SUSPECTS).to_dict("records")
    pictures = [train(row["index"]) for row in suspects]
    if pictures and all(isinstance(picture, Image.Image) for picture in pictures):
        captions = [
            f"{row['label'][:9]} (#{row['index']}), {row['held_out_probability']:.1%}\nlike {row['suggested'][:14]}"
            for row in suspects
        ]
        title = "The likeliest label errors, with their label's held-out probability"
        writer.figure("audit/label_errors", grid_figure(title, pictures, captions))


def _with_text(frame: pd.DataFrame, column: str, look: Look) -> pd.DataFrame:
    inputs = [look(index) for index in frame[column].tolist()]
    return frame.assign(text=inputs) if inputs and all(isinstance(given, str) for given in inputs) else frame


def _rows_figure(errors: pd.DataFrame, samples: pd.DataFrame, query: Look, train: Look) -> Figure:
    """On each row a mistake, the samples that pushed towards it, and those that pushed back."""
    lefts, width, step = {"towards": 0.9, "back": _SIDE + 1.3}, 2 * _SIDE + 1.8, 1.3
    figure = Figure((width, 0.4 + step * len(errors)), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1))

    for row, error in enumerate(errors.to_dict("records")):
        caption = f"{error['label'][:8]} (#{error['query']})\nas {error['prediction'][:8]}, {error['confidence']:.0%}"
        draw_tile(axes, 0.55, step * row, query(error["query"]), caption)
        for one in samples[samples["query"] == error["query"]].to_dict("records"):
            caption = f"{one['label'][:8]} (#{one['index']})\n{one['score']:+.2g}"
            side = one["pushed"]
            draw_tile(axes, lefts[side] + one["rank"], step * row, train(one["index"]), caption, _COLOURS[side])
    axes.text(0.55, -0.12, "Mistake", ha="center")
    for side, title in {"towards": "Training samples that pushed towards it", "back": "Those that pushed back"}.items():
        axes.text(lefts[side] + (_SIDE + 1) / 2, -0.12, title, ha="center", color=_COLOURS[side])
    axes.set(xlim=(0, width), ylim=(step * len(errors), -0.4))
    axes.set_axis_off()
    return figure
