"""One of the monitors' measures by its name, without the cost of the others."""

import numpy as np

from lit_attrib.metrics import classification
from lit_attrib.metrics.bins import Bins
from lit_attrib.metrics.calibration import smooth_ece
from lit_attrib.metrics.graded import Graded
from lit_attrib.metrics.ranks import defined_mean
from lit_attrib.metrics.temperature import temperature_scaling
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
    values = [_calibration(name, part, index[part.rows]) if len(part) else np.nan for part in parts]
    return float(defined_mean(np.array(values, dtype=float)))


def _calibration(name: str, graded: Graded, samples: np.ndarray) -> float:
    confidence, correct = graded.top_confidence, graded.top_correct
    match name:
        case "nll":
            return graded.loss.mean()
        case "brier":
            return graded.brier.mean()
        case "overconfidence":
            return (confidence - correct).mean()
        case "ece" | "ece_floor" | "mce" | "mce_count" | "rms":
            return getattr(Bins.equal_width(confidence, correct, _BINS), name)()
        case "equal_mass_ece" | "debiased_rms":
            return getattr(Bins.equal_mass(confidence, correct, _BINS), name.removeprefix("equal_mass_"))()
        case "classwise_ece":
            by_class = [Bins.equal_width(p, graded.labels == k, _BINS).ece() for k, p in enumerate(graded.columns())]
            return float(np.mean(by_class))
        case "smooth_ece":
            return smooth_ece(confidence, correct)
    return temperature_scaling(graded, _BINS, samples)[name]
