"""Figures put into plain words, for findings.md and the summary card."""

from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import Any

from lit_attrib.metrics.calibration import HIGHEST, LOWEST
from lit_attrib.reports.style import short

_MOST_NAMED = 3


def on_caveats(results: Mapping[str, Any]) -> list[str]:
    leads = {"untrained": "WARNING: ", "partial": "PARTIAL: the evaluation was stopped, because "}
    return [f"{lead}{results[key]}." for key, lead in leads.items() if results.get(key)]


def on_accuracy(accuracy: float, interval: tuple[float, float] | None) -> str:
    spread = "" if interval is None else " (95% interval {:.1%} to {:.1%})".format(*interval)
    return f"Accuracy is {accuracy:.1%}{spread}."


def on_weakest_class(name: str, recall: float, support: int) -> str:
    return f"The weakest class is {_quoted(name)}: {recall:.0%} of its {support:,} samples are found."


def on_calibration(figures: Mapping[str, float], by_chance: float) -> list[str]:
    """`by_chance` is the ECE that a perfectly calibrated model would seldom exceed."""
    ece, lean = figures["ece"], figures["overconfidence"]
    if ece <= by_chance:
        floor = f"the noise floor is {figures['ece_floor']:.3f}, and chance reaches {by_chance:.3f}"
        return [f"No miscalibration shows: ECE {ece:.3f} is within noise ({floor})."]
    fault = f"{'over' if lean > 0 else 'under'}-confident by {100 * abs(lean):.1f} points"
    if abs(lean) < ece / 2:
        fault = "over-confident on some samples and under-confident on others"
    sentences = [f"The model is {fault}: ECE {ece:.3f} is beyond the noise floor of {figures['ece_floor']:.3f}."]
    after, temperature = figures["ece_after_temperature"], figures.get("temperature", nan)
    # A temperature at the end of its range only says that the logits tell nothing.
    if after < 0.75 * ece and 2 * LOWEST < temperature < HIGHEST / 2:
        sentences.append(f"Dividing the logits by {temperature:.2f} would bring the ECE to {after:.3f}.")
    return sentences


def on_confusion(pairs: Sequence[tuple[Any, ...]]) -> list[str]:
    """Each pair is a label, a prediction and a count, the commonest first."""
    named = [f"{_quoted(label)} taken for {_quoted(said)} ({count:,})" for label, said, count, *_ in pairs]
    return [f"Most confused: {', '.join(named[:_MOST_NAMED])}."] if named else []


def on_labels(mistakes: Sequence[tuple[str, str, int]]) -> list[str]:
    """Each is a label of a multi-label model, a kind of mistake and a count, the commonest first."""
    named = [f"{kind} of {_quoted(name)} ({count:,})" for name, kind, count in mistakes[:_MOST_NAMED] if count]
    return [f"Most mistakes: {', '.join(named)}."] if named else []


def on_behavior(tests: Sequence[Any]) -> list[str]:
    """Each test has an `id`, a `status` and a `failure_rate`."""
    failed = sorted((test for test in tests if test.status == "failed"), key=lambda test: -test.failure_rate)
    passed, errored = (sum(test.status == status for test in tests) for status in ("passed", "errored"))
    named = [f"{_quoted(test.id.rpartition('::')[2])} ({test.failure_rate:.1%} of cases)" for test in failed]
    return [
        f"The model passes {passed} of {len(tests)} behavioural tests.",
        *([f"It fails most on {', '.join(named[:_MOST_NAMED])}."] if named else []),
        *([f"In {errored} of the tests, some cases could not be judged."] if errored else []),
    ]


def on_attributors(judged: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """`judged` is what results.json has under `lds`."""
    defined = {name: lds for name, lds in judged.items() if not isnan(lds["mean"])}
    if not defined:
        return ["No attributor has a defined LDS; results.json has the reasons."] if judged else []
    name, best = max(defined.items(), key=lambda item: item[1]["mean"])
    (low, high), ceiling = best["interval"], best["ceiling"]
    lead = f"The best attributor is {_quoted(name)}, with" if len(judged) > 1 else f"{_quoted(name)} has"
    sentences = [f"{lead} an LDS of {best['mean']:.3f} (95% interval {low:.3f} to {high:.3f})."]
    if low <= 0:
        sentences.append("That is not clearly better than guessing.")
    elif ceiling <= high:
        sentences.append(f"That reaches the noise ceiling of {ceiling:.3f}, which more runs per subset would raise.")
    elif not isnan(ceiling):
        sentences.append(f"The noise of retraining would let a perfect one reach about {ceiling:.3f}.")
    return sentences


def on_blame(errors: Sequence[Mapping[str, Any]], most_blamed: Sequence[int]) -> list[str]:
    """Each of `errors` has a `query` and a `confidence`, the worst first. `most_blamed` are training indices."""
    worst, named = errors[0], ", ".join(map(str, most_blamed[:_MOST_NAMED]))
    how = f"by {-worst['margin']:.4g}" if isnan(worst["confidence"]) else f"with {worst['confidence']:.0%} confidence"
    return [
        f"The worst mistake, of {len(errors):,} that are explained here, is on query {worst['query']}, which the model "
        f"gets wrong {how}.",
        f"The training samples most to blame are at index {named}."
        if named
        else "No training sample is to blame overall.",
    ]


def on_audit(doubted: Sequence[int], judged: int, verdicts: Mapping[str, int]) -> list[str]:
    """`doubted` are the indices of the likeliest label errors among `judged` samples. `verdicts` counts queries."""
    counts = ", ".join(f"{verdict} ({count:,})" for verdict, count in verdicts.items())
    sentences = [
        f"The models that never saw a sample doubt the labels of {len(doubted):,} of {judged:,} training samples, "
        "finding them more likely wrong than right."
    ]
    if doubted:
        sentences.append(f"The likeliest label errors are at index {', '.join(map(str, doubted[:_MOST_NAMED]))}.")
    return [*sentences, f"The {sum(verdicts.values()):,} queries have these verdicts: {counts}."]


def on_proof(proof: Mapping[str, Mapping[str, float]], errors: int) -> str:
    """`proof` is what results.json has under `blame.proof`."""
    blamed, by_chance = proof["blamed"], proof["random"]["flipped"]
    return (
        f"Retraining without {blamed['removed']:,} blamed samples fixes {blamed['flipped']} of {errors} mistakes, and "
        f"without as many random ones {by_chance}."
    )


def _quoted(name: str) -> str:
    return f'"{short(name, 30)}"'
