"""Samples that repeat a training sample, within the training data or in held-out data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.metrics.neighbours import Neighbours
from lit_attrib.tasks import Kind

_LARGEST = 0.02  # of the training data. A longer chain of near-duplicates is a dense region, and no set of copies.


def duplicates_frame(sets: Mapping[str, LabelledSamples], found: Neighbours) -> pd.DataFrame:
    """`found` is about the samples of all `sets`, laid end to end. The first set is the training data."""
    train, start, frames = next(iter(sets.values())), 0, []
    for name, samples in sets.items():
        places = np.arange(start, start := start + len(samples.indices))
        own = np.flatnonzero(found.original.numpy()[places] != places)
        originals = train.frame(repeated := found.original[places[own]].numpy())
        frame = samples.frame(own, distance=found.distance[places[own]].double())
        frame = frame.rename(columns={"label": "label_name"}).rename(columns={"label_number": "label"})
        frame = frame.assign(set=name, original=originals["index"], original_label=originals["label_number"])
        conflict = _differ(samples.cells[own], train.cells[repeated], train.kind)
        frames.append(frame.assign(original_label_name=originals["label"], conflict=conflict))
    frame = pd.concat([own for own in frames if len(own)] or frames[:1])
    first = ["set", "index", "original", "distance", "conflict", "label", "original_label"]
    frame = frame.sort_values(["conflict", "distance"], ascending=[False, True], kind="stable", ignore_index=True)
    return frame[first + [name for name in frame if name not in first]]


def _differ(labels: np.ndarray, others: np.ndarray, kind: Kind) -> np.ndarray:
    """For each pair of samples, whether a label that both have is not the same."""
    if kind == "classes":
        labels, others = labels[:, None], others[:, None]
    width = min(labels.shape[1], others.shape[1])  # each set is padded to its own longest sequence
    labels, others = labels[:, :width], others[:, :width]
    known = ~np.isnan(labels + others) if kind == "regression" else (labels >= 0) & (others >= 0)
    return (known & (labels != others)).any(axis=1)


def units(original: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number for each training sample. Copies share one, as does a group, so that none vouches for another."""
    rows = np.arange(len(original))
    copies = _joined(rows, original)
    original = np.where(np.bincount(copies)[copies] > max(_LARGEST * len(rows), 10), rows, original)
    if groups is None:
        return _joined(rows, original)
    _, firsts, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    both = _joined(np.tile(rows, 2), np.concatenate([original, firsts[group_of_row]]))
    # Copies may tie most groups together, and then no split would be even.
    return both if np.bincount(both).max() <= max(len(rows) / 10, np.bincount(group_of_row).max()) else group_of_row


def _joined(rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    size = rows.max() + 1
    links = sparse.coo_array((np.ones(len(rows)), (rows, partners)), (size, size))
    return sparse.csgraph.connected_components(links, directed=False)[1]
