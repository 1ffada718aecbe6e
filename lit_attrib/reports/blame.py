"""Mistakes beside the training samples behind them, and likely label errors, drawn from their stored form alone."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lit_attrib.reports.curation import are_pictures
from lit_attrib.reports.findings import on_audit, on_blame, on_proof
from lit_attrib.reports.frames import show_frame
from lit_attrib.reports.samples import grid_figure
from lit_attrib.reports.style import draw_tile
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.stored import Preview, StoredResult

Previews = Mapping[int, Preview]  # by index in the dataset
_SIDE, _ROWS, _SUSPECTS = 5, 12, 24  # the most that are drawn
_COLOURS = {"towards": "#b5372e", "back": "#2c7a4b"}


def show_blame(writer: ReportWriter, stored: StoredResult) -> None:
    errors, samples, shown = stored.tables["errors"], stored.tables["samples"], stored.previews
    blamed = stored.tables["ranking"].query("score < 0")["index"].tolist()
    writer.say("blame", *on_blame(errors.to_dict("records"), blamed))
    for name, frame in stored.tables.items():
        show_frame(writer, f"blame/{name}", frame)
    if "proof" in stored.tables:
        writer.say("proof", on_proof(stored.tables["proof"].set_index("without").to_dict("index"), len(errors)))
    if are_pictures(shown["queries"]):
        figure = _rows_figure(errors.head(_ROWS), samples[samples["rank"] <= _SIDE], shown["queries"], shown["train"])
        writer.figure("blame/rows", figure)


def show_audit(writer: ReportWriter, stored: StoredResult) -> None:
    samples, shown = stored.tables["train"], stored.previews["train"]
    p_wrong, verdicts = samples["p_wrong"], stored.tables["queries"]["verdict"].value_counts().to_dict()
    found = on_audit(samples["index"][p_wrong > 0.5].tolist(), int(p_wrong.count()), verdicts)
    writer.say("audit", *found, *stored.figures["caveats"])
    for name, frame in stored.tables.items():
        show_frame(writer, f"audit/{name}", frame)
    suspects = samples.dropna(subset="p_wrong").head(_SUSPECTS).to_dict("records")
    if suspects and are_pictures(shown):
        pictures: list[Any] = [shown[row["index"]] for row in suspects]
        captions = [
            f"{row['label'][:9]} (#{row['index']}), {row['p_wrong']:.0%}\nlike {row['suggested'][:14]}"
            for row in suspects
        ]
        title = "The likeliest label errors, with the chance that each is one"
        writer.figure("audit/label_errors", grid_figure(title, pictures, captions))


def _rows_figure(errors: pd.DataFrame, samples: pd.DataFrame, query: Previews, train: Previews) -> Figure:
    """On each row a mistake, the samples that pushed towards it, and those that pushed back."""
    lefts, width, step = {"towards": 0.9, "back": _SIDE + 1.3}, 2 * _SIDE + 1.8, 1.3
    figure = Figure((width, 0.4 + step * len(errors)), dpi=110)
    axes = figure.add_axes((0, 0, 1, 1))

    for row, error in enumerate(errors.to_dict("records")):
        caption = f"{error['label'][:8]} (#{error['query']})\nas {error['prediction'][:8]}"
        caption += "" if pd.isna(error["confidence"]) else f", {error['confidence']:.0%}"
        draw_tile(axes, 0.55, step * row, query.get(error["query"]), caption)
        for one in samples[samples["query"] == error["query"]].to_dict("records"):
            caption = f"{one['label'][:8]} (#{one['index']})\n{one['score']:+.2g}"
            side = one["pushed"]
            draw_tile(axes, lefts[side] + one["rank"], step * row, train.get(one["index"]), caption, _COLOURS[side])
    axes.text(0.55, -0.12, "Mistake", ha="center")
    for side, title in {"towards": "Training samples that pushed towards it", "back": "Those that pushed back"}.items():
        axes.text(lefts[side] + (_SIDE + 1) / 2, -0.12, title, ha="center", color=_COLOURS[side])
    axes.set(xlim=(0, width), ylim=(step * len(errors), -0.4))
    axes.set_axis_off()
    return figure
