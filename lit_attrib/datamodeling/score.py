"""The linear datamodeling score, of one attributor or of several on one ground truth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lit_attrib.datamodeling.truth import GroundTruth
from lit_attrib.exceptions import InputError
from lit_attrib.metrics import ranks
from lit_attrib.options import whole_number
from lit_attrib.retrain.designs import looks_like_a_mask
from lit_attrib.samples.fingerprint import Fingerprint, from_text, places_among
from lit_attrib.storage.scores import ScoredSamples, Scores, as_matrix, wrong_shape
from lit_attrib.storage.tensors import as_tensor


@dataclass(frozen=True, eq=False)
class LDS:
    """How well scores predict retraining. A figure that is undefined is NaN, and `reasons` says why."""

    mean: float  # over the queries for which the correlation is defined
    interval: tuple[float, float]  # 95%, from resampling both subsets and queries, but not a paired bank's seeds
    ceiling: float  # what a perfect predictor would score, given the noise between runs
    p_value: float  # of the mean, from permuting the subsets
    undefined: int  # queries with no correlation
    missing: int  # models that a partial bank lacks
    reasons: dict[str, str]
    per_query: Tensor = field(repr=False)
    p_values: Tensor = field(repr=False)
    predicted: Tensor = field(repr=False)  # (subsets, queries)
    actual: Tensor = field(repr=False)  # (subsets, queries), runs averaged
    _resampled: np.ndarray = field(repr=False)  # the mean under each bootstrap draw


def lds(scores: Any, truth: GroundTruth | tuple[Any, Any], *, resamples: int = 1000, seed: int = 0) -> LDS:
    """Per query, the Spearman correlation across subsets between summed scores and the retrained models' target.

    Args:
        scores: From `attribute` or `load_scores`, or a bare (train, queries) tensor; positive helps.
        truth: From `ground_truth`, or dattri's tuple (values (subsets, queries), indices).
        resamples: How many bootstrap draws for the interval, and permutations for the p-value; 0 skips both.
        seed: For those draws.

    >>> subsets = torch.tensor([[0, 1], [0, 2], [1, 2]])
    >>> truth = torch.tensor([[0.1], [0.9], [0.5]]), subsets
    >>> round(lds(torch.tensor([[1.0], [2.0], [4.0]]), truth).mean, 3)
    0.5
    """
    whole_number("resamples", resamples, least=0)
    whole_number("seed", seed, least=0)
    scores = scores if isinstance(scores, Scores) else Scores(as_matrix(scores, "The scores"))
    truth = truth if isinstance(truth, GroundTruth) else _from_tuple(truth)
    actual, indices = _levelled(truth).averaged()
    subsets = as_subsets(indices)
    if len(subsets) < 2:
        raise InputError(f"A correlation across subsets needs at least 2, and there is {len(subsets)}. Retrain more.")
    _check_shape(scores.values, subsets, actual.shape[1], truth.train_size)
    order = query_order(scores.samples, truth.samples)

    predicted = subset_sums(scores, subsets)[:, slice(None) if order is None else order]
    finite = (predicted.isfinite() & actual.isfinite()).all(dim=0).numpy()
    per_query = np.where(finite, ranks.spearman(predicted.numpy(), actual.numpy()), np.nan)
    defined = ~np.isnan(per_query)
    resampled, p_value = _uncertainty(predicted.numpy(), actual.numpy(), defined, resamples, seed)
    mean, ceiling = float(ranks.defined_mean(per_query)), _ceiling(truth, _runs_followed(scores, truth))
    return LDS(
        mean=mean,
        interval=ranks.centred_interval(resampled, mean),
        ceiling=ceiling,
        p_value=p_value,
        undefined=int((~defined).sum()),
        missing=len(truth.missing),
        reasons=_reasons(defined, finite, ceiling, truth) | _caveats(scores, truth),
        per_query=torch.from_numpy(per_query),
        p_values=torch.from_numpy(ranks.spearman_p_values(per_query, len(subsets))),
        predicted=predicted,
        actual=actual,
        _resampled=resampled,
    )


def _from_tuple(truth: Any) -> GroundTruth:
    if not isinstance(truth, tuple | list) or len(truth) != 2:
        raise InputError(f"truth must come from ground_truth, or be (values, indices), not {type(truth).__name__}.")
    values, subsets = as_matrix(truth[0], "The ground truth").double(), as_subsets(truth[1])
    if not values.numel() or not subsets or len(values) % len(subsets):
        raise InputError(
            f"The ground truth has shape {tuple(values.shape)} for {len(subsets)} subsets. It needs a column per "
            "query, and a row per subset or the same number of consecutive rows for each."
        )
    return GroundTruth(values.unflatten(0, (len(subsets), -1)), subsets, torch.arange(values.shape[1]), None, "unknown")


def _levelled(truth: GroundTruth) -> GroundTruth:
    """A paired run's seed moves all subsets by more than they differ, which one that lacks the run would show."""
    if truth.paired_seed is None or not truth.missing:
        return truth
    levels = truth.values.nanmean(dim=0)
    return replace(truth, values=truth.values - levels + levels.nanmean(dim=0))


def _runs_followed(scores: Scores, truth: GroundTruth) -> int:
    """How many of a paired bank's runs the scores were computed from."""
    is_same = truth.paired_seed is not None and scores.details.get("paired_seed") == truth.paired_seed
    return scores.details["runs"] if is_same else 0


def _ceiling(truth: GroundTruth, followed: int) -> float:
    """What sets a run apart from the others is no noise to a predictor that has `followed` it."""
    complete = sorted(set(range(len(truth.values))) - {fit.subset for fit in truth.missing})
    if (runs := truth.values.shape[1]) <= followed:
        return 1.0
    if runs < 2 or len(complete) < 2:
        return math.nan
    ceilings = ranks.noise_ceiling(truth.values[complete].numpy())
    return float(ranks.defined_mean(np.sqrt(ceilings**2 + (1 - ceilings**2) * followed / runs)))


def leave_one_out_correlation(scores: Any, truth: GroundTruth | tuple[Any, Any]) -> Tensor:
    """Per query, the Pearson correlation between the samples' scores and what leaving each out takes from the target.

    The arguments are those of `lds`, with a ground truth of `subsets="leave_one_out"`. `lds` correlates their ranks.
    """
    truth = truth if isinstance(truth, GroundTruth) else _from_tuple(truth)
    subsets = as_subsets(truth.subset_indices)
    if {len(subset) + 1 for subset in subsets} != {int(torch.cat(subsets).bincount().count_nonzero())}:
        raise InputError("Each subset must lack one sample. Retrain with subsets='leave_one_out', or use lds.")
    result = lds(scores, truth, resamples=0)
    predicted, actual = (table - table.mean(dim=0) for table in (result.predicted, result.actual))
    return (predicted * actual).sum(dim=0) / (predicted.norm(dim=0) * actual.norm(dim=0))


def _check_shape(scores: Tensor, subsets: list[Tensor], queries: int, train_size: int | None) -> None:
    least = max(int(subset.max()) for subset in subsets) + 1
    if scores.shape[1] != queries or len(scores) < least or train_size not in (None, len(scores)):
        raise wrong_shape(scores, train_size or f"{least} or more", queries)
    # The chance that the subsets would all have missed the last rows, if those were training samples.
    missed = math.prod(max(0, 1 - len(subset) / len(scores)) for subset in subsets) ** (len(scores) - least)
    if train_size is None and missed < 1e-4 and scores[least:].any():
        raise InputError(
            f"The scores have {len(scores)} rows, but no subset holds an index above {least - 1}. If they have a row "
            f"too many, such as a header, remove it. If the last samples are in no subset, pass scores[:{least}]."
        )


def query_order(scored: ScoredSamples, wanted: ScoredSamples) -> Tensor | None:
    """Refuse scores of other samples. Returns the column of each query `wanted`, or None if they are in order."""
    if scored.train and wanted.train and not Fingerprint.parse(scored.train).matches(Fingerprint.parse(wanted.train)):
        raise InputError("The scores were computed for other training data. Attribute again, with the bank's own.")
    if not scored.queries or not wanted.queries or scored.queries == wanted.queries:
        return None
    if (places := places_among(from_text(wanted.queries), from_text(scored.queries))) is None:
        raise InputError("The scores were computed for other queries. Use the same queries for both.")
    return torch.from_numpy(places)


def _caveats(scores: Scores, truth: GroundTruth) -> dict[str, str]:
    caveats = dict.fromkeys([*truth.caveats, *scores.details.get("caveats", ())])
    return {"caveats": " ".join(caveats)} if caveats else {}


def _uncertainty(
    predicted: np.ndarray, actual: np.ndarray, defined: np.ndarray, resamples: int, seed: int
) -> tuple[np.ndarray, float]:
    if not defined.any() or not resamples:
        return np.full(resamples, np.nan), math.nan
    # Undefined queries stay, as constants, so that all scores on one ground truth meet the same resamples.
    resampled = ranks.bootstrap_mean_spearman(np.where(defined, predicted, 0), actual, resamples=resamples, seed=seed)
    pairs = predicted[:, defined], actual[:, defined]
    return resampled, ranks.mean_spearman_p_value(*pairs, resamples=resamples, seed=seed)


def _reasons(defined: np.ndarray, finite: np.ndarray, ceiling: float, truth: GroundTruth) -> dict[str, str]:
    reasons, (subsets, runs, _) = {}, truth.values.shape
    if truth.missing:
        reasons["partial"] = f"the bank is partial: {len(truth.missing)} of its {subsets * runs} models are missing"
    if not defined.all():
        reasons["undefined" if defined.any() else "mean"] = (
            f"{(~defined).sum()} of {len(defined)} queries have no correlation: {(~finite).sum()} have a score or "
            f"target that is not finite, and {(finite & ~defined).sum()} have the same value for every subset"
        )
    if math.isnan(ceiling):
        reasons["ceiling"] = (
            "the ceiling needs 2 runs per subset" if runs < 2 or truth.missing else "no query varies across subsets"
        )
    return reasons


def as_subsets(indices: Any) -> list[Tensor]:
    """Rows of indices, of any lengths, as int64 tensors."""
    subsets = [as_tensor(row) for row in indices]
    for row in subsets:
        whole = row.ndim == 1 and len(row) and not row.is_floating_point() and row.dtype != torch.bool
        if not whole or row.long().min() < 0 or looks_like_a_mask(row.numpy()):
            raise InputError(
                "Each subset must be a row of positions in the training dataset, whole numbers from 0. Turn a mask "
                "into positions with nonzero()."
            )
    return [row.long() for row in subsets]


def subset_sums(scores: Scores, subsets: Sequence[Tensor]) -> Tensor:
    """The float64 sum of each query's scores over each subset: (subsets, queries)."""
    train, queries = scores.values.shape
    counts = torch.stack([torch.bincount(subset, minlength=train).short() for subset in subsets])
    sums = torch.zeros(len(subsets), queries, dtype=torch.float64)
    magnitude = torch.zeros(queries, dtype=torch.float64)
    for rows, columns, block in scores.blocks():
        sums[:, columns] += counts[:, rows].double() @ block
        magnitude[columns] += block.abs_().sum(dim=0)
    # Equal scores, added in different orders, differ in their last bits. That is no ranking.
    constant = sums.amax(dim=0) - sums.amin(dim=0) <= 1e-13 * magnitude
    return torch.where(constant, sums[:1], sums)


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
    low, high = ranks.centred_interval(result._resampled - other._resampled, difference, bound=2)
    cost = scores.details if isinstance(scores, Scores) else {}
    return {
        **{"lds": result.mean, "low": result.interval[0], "high": result.interval[1]},
        **{"ceiling": result.ceiling, "undefined": result.undefined},
        **{"difference": difference, "difference_low": low, "difference_high": high},
        **{key: cost.get(key, float("nan")) for key in ("seconds", "peak_megabytes")},
    }
