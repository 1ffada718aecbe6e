"""One of the monitors' measures by its name, without the cost of the others."""

import numpy as np

from lit_attrib.metrics import classification
from lit_attrib.metrics.calibration import calibration
from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.ranks import defined_mean
from lit_attrib.storage.table import PredictionTable

_BINS = 15


def measure(name: str, table: PredictionTable, parts: list[Graded]) -> float:
    """As the monitors log it by default. `parts` is the graded table."""
    if name == "accuracy":
        return classification.accuracy(parts)
    if name in classification.PER_CLASS:
        several = table.task == "multilabel"
        per_class = classification.per_label(parts) if several else classification.per_class(parts[0])
        return classification.macro_means(per_class)[name]
    index = table.index.numpy()
    values = [calibration(part, _BINS, index[part.rows], [name])[name] for part in parts]
    return float(defined_mean(np.array(values, dtype=float)))
