"""Suspect labels, duplicates and the gain from editing them, drawn from their stored form alone."""

import html
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

from lit_attrib.metrics.gains import LOWER_IS_BETTER
from lit_attrib.reports.frames import show_frame
from lit_attrib.reports.samples import grid_figure
from lit_attrib.reports.style import BLUE, GREY, short
from lit_attrib.reports.terminal import printable
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.files import atomic_write
from lit_attrib.storage.stored import Preview, StoredResult, data_uri

MOST_PAIRS = 48  # of duplicates that have previews
_DRAWN = 24
_SETS = {"train": "training", "validation": "validation", "test": "test", "held_out": "held-out"}
_MEASURES = {"accuracy": "Accuracy", "worst_class": "The worst class's recall", "nll": "NLL", "own": "Your measure"}
_MEASURES |= {"f1": "F1", "mae": "MAE", "rmse": "RMSE", "r2": "R²", "iou": "IoU", "dice": "Dice"}
_SHARES = ("accuracy", "worst_class")
_WAYS = {"before": "no edits", "after": "the edits", "random": "random edits"}
_STYLE = (
    "body{font-family:sans-serif}.suspects{display:flex;flex-wrap:wrap;gap:12px}.suspects figure{margin:0;width:180px;"
    "font-size:13px;overflow-wrap:anywhere}.suspects img{width:112px;image-rendering:pixelated}"
    ".suspects blockquote{margin:0 0 4px;padding:4px;background:#8882;max-height:12em;overflow:auto}"
)


def suspects_of(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of edits that are worth a look: those that change, those that seem wrong, and the first few."""
    wanted = frame["action"] != "keep"
    if "p_wrong" in frame:
        wanted |= (frame["p_wrong"] > 0.5) | (frame["p_wrong"].rank(ascending=False, method="first") <= _DRAWN)
    return frame[wanted]


def show_curation(writer: ReportWriter, stored: StoredResult) -> None:
    suspects, shown = stored.tables["suspects"], stored.previews.get("train", {})
    writer.say("curation", *on_edits(stored))
    counts = {name: stored.figures[name] for name in ("estimated_wrong", "dropped", "relabelled")}
    writer.scalars({f"curation/{name}": count for name, count in counts.items() if count is not None})
    brief = [
        name for name in ("index", "action", "label_name", "suggested_name", "p_wrong", "text") if name in suspects
    ]
    show_frame(writer, "curation/suspects", suspects[brief])
    for name in ("trials", "duplicates", "cells"):
        if len(stored.tables.get(name, ())):
            show_frame(writer, f"curation/{name}", stored.tables[name])
    if shown and len(suspects):
        writer.figure("curation/suspects", suspects_figure(suspects.head(_DRAWN), shown))
        with atomic_write(writer.folder / "curation_suspects.html") as draft:
            start = '<!doctype html><meta charset="utf-8"><title>Suspects</title>'
            draft.write_bytes((start + review_page(stored)).encode("utf-8", "backslashreplace"))
    if len(stored.tables.get("duplicates", ())) and are_pictures(shown):
        writer.figure("curation/duplicates", _duplicates_figure(stored))


def on_edits(stored: StoredResult) -> list[str]:
    figures, sentences = stored.figures, []
    if (wrong := figures["estimated_wrong"]) is not None:
        share = wrong / max(figures["samples"], 1)
        what = "samples ({:.1%}) have a wrong label" if "cells" in stored.tables else "labels ({:.1%}) are wrong"
        sentences.append(f"About {wrong:,.0f} of {figures['samples']:,} {what.format(share)}.")
    if figures["dropped"] or figures["relabelled"]:
        sentences.append(f"The edits drop {figures['dropped']:,} samples and relabel {figures['relabelled']:,}.")
    else:
        sentences.append("The edits change nothing.")
    if figures.get("chosen") and figures["policy"] == "keep":
        doubt = ", so the suspects may be hard samples rather than wrong labels" * (wrong >= 1)
        sentences.append(f"Neither dropping nor relabelling gave better models on held-out rows{doubt}.")
    elif figures.get("chosen"):
        trials = stored.tables["trials"].set_index("policy")
        kept, chosen = trials.loc["keep"], trials.loc[figures["policy"]]
        right, loss = ("explained absolute error", "mae") if "d2" in trials else ("accuracy", "nll")
        sentences.append(
            f"The policy {figures['policy']} was chosen on held-out rows, where it changed the {right} of the trial "
            f"models by {100 * chosen['gain']:+.1f} points and their {loss.upper()} by "
            f"{chosen[loss] - kept[loss]:+.3f}."
        )
    return [*sentences, *_on_duplicates(stored.tables.get("duplicates")), *figures.get("notes", ())]


def _on_duplicates(frame: pd.DataFrame | None) -> list[str]:
    if frame is None or not len(frame):
        return [] if frame is None else ["No sample is a near-duplicate of a training sample."]
    return [
        f"Near-duplicates of a training sample in the {_SETS[str(name)]} data: {len(own):,}, of which "
        f"{own['conflict'].sum():,} with another label."
        for name, own in frame.groupby("set")
    ]


def suspects_figure(rows: pd.DataFrame, shown: Mapping[int, Preview]) -> Figure:
    records, title = rows.to_dict("records"), "Suspect samples, with the chance that their label is wrong"
    if records and are_pictures(shown):
        pictures: list[Any] = [shown.get(row["index"]) for row in records]
        return grid_figure(title, pictures, ["\n".join(_caption(row, 9)) for row in records])
    figure = Figure((11.6, 0.5 + 0.42 * len(records)), dpi=110)
    axes = figure.add_axes((0.01, 0, 0.98, 1), ylim=(len(records), -1.2))
    axes.text(0.5, -0.6, title, ha="center", va="center", fontsize=12)
    for place, row in enumerate(records):
        text = textwrap.fill(printable(short(str(shown.get(row["index"], "")), 230)), 125)
        for x, words, colour in [(0, "\n".join(_caption(row, 18)), BLUE), (0.25, text, "black")]:
            axes.text(x, place, words, va="top", fontsize=8.5, color=colour, parse_math=False)
    axes.set_axis_off()
    return figure


def review_page(stored: StoredResult, most: int | None = None) -> str:
    """HTML with every suspect that has a preview."""
    shown, cards = stored.previews.get("train", {}), []
    for row in stored.tables["suspects"][:most].to_dict("records"):
        preview = shown.get(row["index"], "")
        sample = (
            f"<blockquote>{html.escape(preview)}</blockquote>"
            if isinstance(preview, str)
            else f'<img alt="" src="{data_uri(preview)}">'
        )
        caption = "<br>".join(map(html.escape, _caption(row, 60)))
        cards.append(f"<figure>{sample}<figcaption>{caption}</figcaption></figure>")
    summary = html.escape(" ".join(on_edits(stored)))
    return f'<style>{_STYLE}</style><p>{summary}</p><div class="suspects">{"".join(cards)}</div>'


def _caption(row: Mapping[Any, Any], letters: int) -> list[str]:
    label, suggested = (printable(short(str(row.get(name, "")), letters)) for name in ("label_name", "suggested_name"))
    chance = "" if pd.isna(row.get("p_wrong")) else f", {row['p_wrong']:.0%}"
    if row["action"] != "relabel":
        verdict = f"{row['action']}, like {suggested}" if suggested else row["action"]
    elif isinstance(new := row["new_label"], str):
        verdict = f"relabel as {suggested or short(new, letters)}"
    else:
        named = suggested and pd.notna(row.get("suggested")) and row["suggested"] == new
        verdict = f"relabel as {suggested if named else f'{new:g}'}"
    return [f"{label} (#{row['index']}){chance}".strip(), verdict]


def are_pictures(shown: Mapping[int, Preview]) -> bool:
    return bool(shown) and all(isinstance(preview, Image.Image) for preview in shown.values())


def _duplicates_figure(stored: StoredResult) -> Figure:
    pictures: list[Any] = []
    captions = []
    for row in stored.tables["duplicates"].head(_DRAWN // 2).to_dict("records"):
        for name, index, label in [("train", "original", "original_label_name"), (row["set"], "index", "label_name")]:
            pictures.append(stored.previews[name].get(row[index]))
            captions.append(f"{name} #{row[index]}\n{printable(short(row[label], 16))}")
    return grid_figure("Near-duplicates, each to the right of the training sample that it repeats", pictures, captions)


def show_gain(writer: ReportWriter, stored: StoredResult) -> None:
    table = stored.tables["measures"]
    writer.say("gain", *on_gain(stored))
    writer.scalars({f"gain/{row['measure']}_{way}": row[way] for row in table.to_dict("records") for way in _WAYS})
    show_frame(writer, "gain/measures", table)
    writer.figure("gain/runs", _gain_figure(stored))


def on_gain(stored: StoredResult) -> list[str]:
    figures, table = stored.figures, stored.tables["measures"].set_index("measure")
    name, row = figures["measure"], table.loc[figures["measure"]]
    verdicts = {"helped": "The edits helped.", "harmed": "The edits made the model worse."}
    verdict = verdicts.get(figures["verdict"], "The edits made no clear difference.")
    if not figures["dropped"] and not figures["relabelled"]:
        return [f"The edits change nothing. {_MEASURES[name]} is {_level(name, row['before'])}.", *figures["notes"]]
    sentences = [
        verdict,
        f"{_MEASURES[name]} went from {_level(name, row['before'])} to {_level(name, row['after'])} "
        f"({_change(name, row)}), over {figures['runs']} seeds and {figures['samples']:,} test samples.",
        f"As many random edits gave {_level(name, row['random'])}.",
    ]
    if figures["verdict"] == "helped" and not (
        row["lead_high"] < 0 if name in LOWER_IS_BETTER else row["lead_low"] > 0
    ):
        sentences.append("The edits are not clearly better than those.")
    for other, own in table.drop(index=name).iterrows():
        if own["low"] > 0 if other in LOWER_IS_BETTER else own["high"] < 0:
            levels = (_level(str(other), own[way]) for way in ("before", "after"))
            sentences.append("{} got worse, from {} to {}.".format(_MEASURES[str(other)], *levels))
    return [*sentences, *figures["notes"]]


def _level(measure: str, value: float) -> str:
    return f"{value:.1%}" if measure in _SHARES else f"{value:.4g}"


def _change(measure: str, row: Any) -> str:
    if math.isnan(row["low"]):
        return "no interval, because the measure is not always defined"
    ends = [f"{100 * row[end]:+.1f}" if measure in _SHARES else f"{row[end]:+.3g}" for end in ("change", "low", "high")]
    return f"{ends[0]}{' points' * (measure in _SHARES)}, 95% interval {ends[1]} to {ends[2]}"


def _gain_figure(stored: StoredResult) -> Figure:
    table, runs = stored.tables["measures"].set_index("measure"), stored.tables["runs"]
    figure = Figure((3.7 * len(table), 3.6), dpi=110, layout="constrained")
    for axes, (name, row) in zip(figure.subplots(1, len(table)), table.iterrows(), strict=True):
        for place, way in enumerate(_WAYS):
            values, colour = runs.loc[runs["data"] == way, name], BLUE if way == "after" else GREY
            axes.plot([place] * len(values), values, "o", color=colour, alpha=0.5)
            axes.hlines(row[way], place - 0.25, place + 0.25, colour)
        axes.set_xticks(range(len(_WAYS)), list(_WAYS.values()))
        axes.set_title(f"{_MEASURES[name]}\n{_change(name, row)}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        if name in _SHARES:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.suptitle("Retrained models, a dot for each seed")
    return figure
