"""Error slices as sentences, tables and plain figures. Class names are left as they are, for the writer to escape."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lit_attrib.mistakes.slices import ErrorSlices, Slice

SLICE_COLUMNS = (
    *("slice", "weak", "size", "errors", "error_rate", "low", "high", "lift", "p_value", "q_value"),
    *("label", "prediction", "confused", "exemplars"),
)
SAMPLE_COLUMNS = ("index", "slice", "held_out", "label", "prediction", "repaired")


def describe_slices(found: ErrorSlices) -> list[str]:
    """One to three sentences: the weakest slice if any is significant, how many more there are, and the repair."""
    repair, weak = found.repair, found.weak
    if repair.before == 1:
        return [f"None of the {repair.samples:,} held-out samples is wrong, so no slice is weak."]
    sentences = [_weakest(found)]
    if len(weak) > 1:
        share = sum(one.errors for one in weak) / (repair.samples - repair.right)
        size = sum(one.size for one in weak) / repair.samples
        sentences.append(f"The {len(weak)} weak slices hold {size:.0%} of the samples and {share:.0%} of the errors.")
    low, high = repair.interval
    verb = "raises" if low > 0 else "lowers" if high < 0 else None
    change = (
        f"{verb} held-out accuracy from {repair.before:.1%} to {repair.after:.1%}"
        if verb
        else f"makes no clear difference to the held-out accuracy of {repair.before:.1%}"
    )
    points = f"{100 * repair.gain:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"
    return [*sentences, f"Repair by each slice's commonest label {change} ({points})."]


def _weakest(found: ErrorSlices) -> str:
    if not found.weak:
        return "No slice of similar samples fails significantly more often than the rest."
    one = found.weak[0]
    label, prediction, _ = one.confusion or ("", "", 0)
    return (
        f"Slice {one.number} is the weakest: {one.errors:,} of its {one.size:,} held-out samples are wrong "
        f"({one.error_rate:.0%}, against {1 - found.repair.before:.1%} overall), most often "
        f"“{label}” taken for “{prediction}”."
    )


def slice_rows(slices: Iterable[Slice]) -> list[list[Any]]:
    """Under `SLICE_COLUMNS`."""
    return [
        [
            *(one.number, one.weak, one.size, one.errors, one.error_rate, *one.interval, one.lift),
            *(one.p_value, one.q_value, *(one.confusion or ("", "", 0)), " ".join(map(str, one.exemplars))),
        ]
        for one in slices
    ]


def brief_table(slices: Iterable[Slice]) -> list[tuple[str, ...]]:
    """For people to read, the header first."""
    rows = [
        (
            f"{one.number}{' (weak)' * one.weak}",
            f"{one.errors:,} of {one.size:,}",
            "{:.0%} ({:.0%} to {:.0%})".format(one.error_rate, *one.interval),
            f"{one.lift:.1f}",
            "{} as {} ({:,})".format(*one.confusion),
        )
        for one in slices
        if one.confusion
    ]
    return [("slice", "wrong", "error rate (95%)", "lift", "commonest mistake"), *rows]


def sample_rows(found: ErrorSlices, rows: np.ndarray | slice = slice(None)) -> Iterator[tuple[Any, ...]]:
    """Under `SAMPLE_COLUMNS`."""
    names, clusters = np.array(found.class_names, dtype=object), found.clusters
    answers = (names[classes[rows]] for classes in (found.labels, found.predictions, found.repair.predictions))
    columns = found.index[rows], clusters.assignment[rows], clusters.held_out[rows], *answers
    return zip(*(column.tolist() for column in columns), strict=True)


def figures_of(found: ErrorSlices) -> dict[str, Any]:
    """For results.json."""
    repair = ("samples", "before", "after", "fixed", "broken", "gain", "interval")
    weak = ("number", "size", "errors", "interval", "lift", "q_value", "confusion", "exemplars")
    return {
        "features_from": found.features_from,
        "n_clusters": found.clusters.count,
        "repair": {name: getattr(found.repair, name) for name in repair},
        "weak": [{name: getattr(one, name) for name in weak} for one in found.weak],
    }
