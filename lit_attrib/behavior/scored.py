"""One test's result."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_attrib.behavior.inputs import Inputs
from lit_attrib.behavior.outputs import Outputs
from lit_attrib.behavior.settings import BUILT_IN
from lit_attrib.behavior.suite import FrozenTest
from lit_attrib.behavior.verdicts import ERRORED, FAILED, OUTCOMES, Verdicts
from lit_attrib.metrics.proportions import wilson_interval


@dataclass(frozen=True)
class Case:
    """The lists have an item for each example of the case. A registered judge reveals no predictions."""

    number: int
    outcome: str
    severity: float | None
    inputs: list[str]
    labels: list[Any]
    predictions: list[Any]
    probabilities: list[float | None]  # of the predicted class; in a directional test, of the target
    worst: int  # the example that fails most
    error: str | None


class ScoredTest:
    """The cases of one test, counted as `passed`, `failed`, `not_applicable` and `errored`."""

    def __init__(self, test: FrozenTest, inputs: Inputs, verdicts: Verdicts, outputs: Outputs | None) -> None:
        self._test, self._inputs, self._verdicts, self._outputs = test, inputs, verdicts, outputs
        self.id, self.test_type = test.id, test.test_type
        self.capability, self.max_failure_rate = test.settings.capability, test.settings.max_failure_rate
        self.target = test.settings.target if BUILT_IN.get(test.test_type) == "dir" else None
        counts: list[int] = np.bincount(verdicts.outcomes, minlength=len(OUTCOMES)).tolist()
        self.passed, self.failed, self.not_applicable, self.errored = counts

    def __len__(self) -> int:
        return len(self._test.cases)

    def __repr__(self) -> str:
        return f"<{self.id}: {self.status}, {self.failed} of {self.passed + self.failed} cases fail>"

    @property
    def failure_rate(self) -> float:
        """Among the cases that passed or failed; NaN if there are none."""
        return self.failed / (self.passed + self.failed) if self.passed + self.failed else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The failure rate's 95% Wilson interval."""
        return wilson_interval(self.failed, self.passed + self.failed)

    @property
    def status(self) -> str:
        if self.errored:
            return "errored"
        if not self.passed + self.failed:
            return "not_applicable"
        return "failed" if self.failure_rate > self.max_failure_rate else "passed"

    @property
    def outcomes(self) -> list[str]:
        return [OUTCOMES[outcome] for outcome in self._verdicts.outcomes.tolist()]

    def worst(self, count: int = 3) -> list[Case]:
        """The failed cases, most severe first, after one errored case if there is any."""
        outcomes = self._verdicts.outcomes
        severities = np.maximum.reduceat(self._verdicts.severities, self._test.starts[:-1])
        failed, errored = np.flatnonzero(outcomes == FAILED), np.flatnonzero(outcomes == ERRORED)
        ranked = [errored[:1], failed[np.argsort(-severities[failed], kind="stable")], errored[1:]]
        return [self.case(number) for number in np.concatenate(ranked)[:count].tolist()]

    def case(self, number: int) -> Case:
        span, outputs = self._test.span(number), self._outputs
        inputs, severities = self._test.inputs[span].tolist(), self._verdicts.severities[span].tolist()
        labels = [example.get("label") for example in self._test.examples[span]]
        failed = self._verdicts.outcomes[number] == FAILED
        return Case(
            number,
            OUTCOMES[self._verdicts.outcomes[number]],
            max(severities) if failed else None,
            [self._inputs.as_text(one) for one in inputs],
            [label if label == label else None for label in labels],  # model_test's files may hold NaN
            [None if outputs is None else outputs.prediction(one) for one in inputs],
            [self._probability(one) for one in inputs],
            severities.index(max(severities)) if failed else len(inputs) - 1,
            self._verdicts.notes.get(number),
        )

    def data(self, number: int) -> list[Any]:
        """A case's inputs as the model got them."""
        return [self._inputs[one] for one in self._test.inputs[self._test.span(number)]]

    def _probability(self, number: int) -> float | None:
        outputs = self._outputs
        if outputs is None or outputs.probabilities is None or math.isnan(outputs.predicted[number]):
            return None
        watched = int(outputs.predicted[number]) if self.target is None else outputs.position(self.target)
        return float(outputs.probabilities[number, watched])
