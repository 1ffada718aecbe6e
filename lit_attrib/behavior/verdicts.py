"""What a judge says of a test's cases."""

from dataclasses import dataclass

import numpy as np

OUTCOMES = ("passed", "failed", "not_applicable", "errored")
PASSED, FAILED, NOT_APPLICABLE, ERRORED = range(len(OUTCOMES))


@dataclass(frozen=True, eq=False)
class Verdicts:
    outcomes: np.ndarray  # for each case, a position in OUTCOMES
    severities: np.ndarray  # for each example, how badly it fails; negative if it does not
    notes: dict[int, str]  # for each errored case, why
