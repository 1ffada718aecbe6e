"""Several attributors on one ground truth."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from lit_attrib.datamodeling.score import LDS, lds
from lit_attrib.datamodeling.truth import GroundTruth
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.ranks import centred_interval
from lit_attrib.storage.scores import Scores


def leaderboard(
    scores: Mapping[str, Any],
    truth: GroundTruth | tuple[Any, Any],
    *,
    against: str | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each attributor, best first.

    The columns are `lds` with its 95% interval `low` to `high`, `ceiling` and `undefined`, as from `lds`; the
    `difference` from another row, with `difference_low` and `difference_high` from the same resamples of subsets and
    queries; and the `seconds` and `peak_megabytes` that `attribute` took, NaN for scores from elsewhere.

    Args:
        scores: By name, anything that `lds` takes.
        truth: As in `lds`.
        against: The name that differences are taken from. By default the best.
        resamples: As in `lds`.
        seed: As in `lds`.
    """
    if not isinstance(scores, Mapping) or not scores:
        raise InputError("A leaderboard needs scores by name, such as {'mine': mine, 'trak': trak}.")
    if against is not None and against not in scores:
        raise InputError(f"against is {against!r}, and the scores are named {', '.join(map(repr, scores))}.")
    results = {}
    for name, values in scores.items():
        try:
            results[name] = lds(values, truth, resamples=resamples, seed=seed)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    return ranked(results, scores, against)


def ranked(results: Mapping[str, LDS], scores: Mapping[str, Any], against: str | None = None) -> pd.DataFrame:
    """`results` must come from one ground truth and one seed, which makes their resamples the same."""
    order = (
        pd.Series({name: result.mean for name, result in results.items()})
        .sort_values(ascending=False, kind="stable")
        .index
    )
    other = results[order[0] if against is None else against]
    rows = [_row(results[name], other, scores[name]) for name in order]
    return pd.DataFrame(rows, index=order.rename("attributor"))


def _row(result: LDS, other: LDS, scores: Any) -> dict[str, float]:
    difference = result.mean - other.mean
    low, high = centred_interval(result._resampled - other._resampled, difference, bound=2)
    cost = scores.details if isinstance(scores, Scores) else {}
    return {
        **{"lds": result.mean, "low": result.interval[0], "high": result.interval[1]},
        **{"ceiling": result.ceiling, "undefined": result.undefined},
        **{"difference": difference, "difference_low": low, "difference_high": high},
        **{key: cost.get(key, float("nan")) for key in ("seconds", "peak_megabytes")},
    }
