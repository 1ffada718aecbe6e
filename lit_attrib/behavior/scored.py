"""One test's result, and its cases in a few words with the changed part marked."""

import difflib
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_attrib.behavior.files import STORED_NAME
from lit_attrib.behavior.judges import ERRORED, FAILED, OUTCOMES, Verdicts
from lit_attrib.behavior.outputs import Outputs
from lit_attrib.behavior.suite import BUILT_IN, FrozenTest, Inputs
from lit_attrib.metrics.proportions import wilson_interval

_CONTEXT = 60  # characters kept on each side of a change
_LONGEST = 400
_HASH = re.compile(r"(?<=^files/\w{6})\w+")  # the rest of a stored file's name, whose start is enough to find it
_TOKENS = re.compile(r"-?\d+(?:\.\d+)?(?!\w)|\w+(?:'\w+)?|.", re.DOTALL)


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


def rate(test: ScoredTest) -> str:
    """The failure rate with its interval."""
    low, high = test.interval
    return "n/a" if math.isnan(low) else f"{test.failure_rate:.1%} ({100 * low:.1f}-{100 * high:.1f})"


def shown_examples(test: ScoredTest, case: Case) -> list[int]:
    """The original and its worst variant, or the worst example alone."""
    alone = BUILT_IN.get(test.test_type) == "mft" and case.predictions[case.worst] is not None
    return [case.worst] if alone or not case.worst else [0, case.worst]


def excerpt(test: ScoredTest, case: Case) -> list[tuple[str, str]]:
    """The input and the prediction of each shown example."""
    examples = shown_examples(test, case)
    texts = brief([case.inputs[example] for example in examples])
    return [(text, said(test, case, example)) for text, example in zip(texts, examples, strict=True)]


def brief(texts: list[str]) -> list[str]:
    if len(texts) == 2 and not STORED_NAME.match(texts[0]):
        texts = list(marked(*texts))
    return [_shortened(_HASH.sub("...", text) if STORED_NAME.match(text) else text, _LONGEST) for text in texts]


def said(test: ScoredTest, case: Case, example: int) -> str:
    prediction, probability, label = case.predictions[example], case.probabilities[example], case.labels[example]
    parts = [] if prediction is None else [f"{prediction:.5g}" if isinstance(prediction, float) else str(prediction)]
    if probability is not None:
        parts += [f"({probability:.2f})" if test.target is None else f"(p({test.target}) {probability:.2f})"]
    if label is not None and (prediction is None or BUILT_IN.get(test.test_type) == "mft"):
        parts += [f"expected {' or '.join(map(str, label)) if isinstance(label, list) else label}"]
    if case.error and example == case.worst:
        parts += [f"ERROR: {case.error}"]
    return " ".join(parts)


def marked(original: str, variant: str) -> tuple[str, str]:
    """Both texts with the words that differ in double brackets, and long stretches without change left out.

    >>> marked("Ann is kind.", "Bo is kind.")
    ('[[Ann]] is kind.', '[[Bo]] is kind.')
    """
    old, new = _TOKENS.findall(original), _TOKENS.findall(variant)
    # The common ends are set aside first: difflib is slow on long texts, or else blind to their frequent words.
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    middle = [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in steps]
    pairs = [(start, start), *middle, (end, end)]
    return "".join(_piece(own, other) for own, other in pairs), "".join(_piece(own, other) for other, own in pairs)


def _common_start(first: list[str], second: list[str]) -> int:
    differences = (place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _piece(own: str, other: str) -> str:
    return _shortened(own, 2 * _CONTEXT) if own == other else f"[[{own}]]" if own else ""


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
