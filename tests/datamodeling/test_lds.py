import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lit_attrib import lds, linear_datamodeling_score
from lit_attrib.datamodeling.truth import GroundTruth
from lit_attrib.exceptions import InputError
from lit_attrib.metrics import ranks
from lit_attrib.metrics.ranks import noise_ceiling


def linear_world(subsets=30, train=20, queries=4, runs=1, noise=0.0, seed=0):
    """Scores, and a ground truth that is their sum plus noise."""
    rng = np.random.default_rng(seed)
    scores = torch.tensor(rng.normal(size=(train, queries)))
    indices = torch.tensor(np.array([rng.choice(train, train // 2, replace=False) for _ in range(subsets)]))
    values = scores[indices].sum(1)[:, None] + noise * torch.tensor(rng.normal(size=(subsets, runs, queries)))
    return scores, GroundTruth(values, indices, torch.arange(queries), train, "margin")


@given(st.integers(6, 40), st.integers(1, 4), st.booleans(), st.integers(0, 999))
def test_equals_scipy(subsets, runs, ties, seed):
    scores, truth = linear_world(subsets, runs=runs, noise=2, seed=seed)
    if ties:
        scores, _ = scores.mul(3).round(), truth.values.round_()
    result = lds(scores, truth, resamples=1)
    sums, means = scores[truth.subset_indices].sum(1), truth.values.mean(1)
    expected = np.array([stats.spearmanr(sums[:, q], means[:, q]) for q in range(4)])
    np.testing.assert_allclose(result.per_query, expected[:, 0], atol=1e-9, rtol=0)
    np.testing.assert_allclose(result.p_values, expected[:, 1], atol=1e-9, rtol=0)
    assert result.mean == pytest.approx(expected[:, 0].mean(), abs=1e-9)


def test_a_linear_ground_truth_gives_one_and_its_negation_minus_one(monkeypatch):
    monkeypatch.setattr("lit_attrib.storage.scores._BLOCK", 30)
    scores, truth = linear_world()
    assert (lds(scores, truth).mean, lds(-scores, truth).mean) == pytest.approx((1, -1))
    assert lds(scores, truth).p_value == 1 / 1001


@given(st.integers(0, 999))
def test_a_resample_is_scipy_on_the_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    (x, y), rows = rng.integers(6, size=(2, 25)).astype(float), rng.integers(25, size=25)
    counts = np.bincount(rows, minlength=25)[:, None].astype(float)
    assert ranks.repeated_spearman(x, y, counts)[0] == pytest.approx(stats.spearmanr(x[rows], y[rows])[0])


def test_the_interval_covers_when_queries_share_their_noise():
    def world(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(60, 1)) + 0.5 * rng.normal(size=(60, 10))
        return x, x + rng.normal(size=(60, 1))

    true = np.mean([ranks.spearman(*world(seed)).mean() for seed in range(200, 700)])
    draws = partial(ranks.bootstrap_mean_spearman, resamples=200, seed=0)
    intervals = [ranks.centred_interval(draws(x, y), ranks.spearman(x, y).mean()) for x, y in map(world, range(200))]
    assert 0.9 <= np.mean([low <= true <= high for low, high in intervals]) <= 0.995


def test_the_p_value_of_the_mean_is_uniform_for_unrelated_scores():
    _, truth = linear_world(train=1000)
    p_values = [lds(torch.randn(1000, 4), truth, resamples=99, seed=seed).p_value for seed in range(100)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("runs", [2, 5])
def test_the_ceiling_is_what_the_true_scores_reach(runs):
    result = lds(*linear_world(300, 200, 40, runs, noise=8), resamples=1)
    assert 0.7 < result.ceiling < 0.95
    assert result.ceiling == pytest.approx(result.mean, abs=0.02)


def test_the_ceiling_counts_every_run_alike():
    values = np.random.default_rng(0).normal(size=(30, 1, 4)) + np.random.default_rng(1).normal(size=(30, 3, 4))
    pairs = [(0, 1), (0, 2), (1, 2)]
    r = np.array([np.mean([stats.spearmanr(*values[:, pair, query].T)[0] for pair in pairs]) for query in range(4)])
    assert noise_ceiling(values) == pytest.approx(np.sqrt(3 * r / (1 + 2 * r)))


def test_five_subsets_of_one_run():
    result = lds(*linear_world(subsets=5, noise=2))
    assert result.interval[1] - result.interval[0] > 0.4
    assert math.isnan(result.ceiling) and "2 runs" in result.reasons["ceiling"]


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_constant_scores_are_undefined(constant):
    _, truth = linear_world(train=2000)
    result = lds(torch.full((2000, 4), constant, dtype=torch.float64), truth)
    assert result.undefined == 4 and math.isnan(result.mean) and "same value" in result.reasons["mean"]


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_one_bad_score_costs_one_query(bad):
    scores, truth = linear_world()
    scores[3, 1] = bad
    result = lds(scores, truth)
    assert (result.undefined, result.mean) == (1, pytest.approx(1))
    assert result.per_query.isnan().tolist() == [False, True, False, False]
    assert "1 have a score or target that is not finite" in result.reasons["undefined"]


def test_large_float16_scores_do_not_overflow():
    scores, truth = linear_world()
    half = (59_000 + 1000 * scores).half()
    assert torch.equal(lds(half, truth).per_query, lds(half.double(), truth).per_query)
    assert lds(half, truth).mean > 0.99


def test_scores_of_the_wrong_shape():
    scores, truth = linear_world()
    with pytest.raises(InputError, match=r"\(4, 20\).*\(20, 4\).*transposed"):
        lds(scores.T, truth)
    with pytest.raises(InputError, match=r"\(21, 4\).*\(20, 4\).*one row per sample"):
        lds(torch.zeros(21, 4), truth)
    with pytest.raises(InputError, match=r"\(10, 4\).*\(20 or more, 4\)"):
        lds(scores[:10], (truth.values[:, 0], truth.subset_indices))


def test_the_saved_ground_truth_is_dattris_tuple():
    scores, truth = linear_world(runs=3, noise=1)
    truth.save("truth.pt")
    values, indices = saved = torch.load("truth.pt", weights_only=True)
    assert (type(saved), values.shape, indices.shape) == (tuple, (30, 4), (30, 10))
    assert lds(scores, saved).mean == lds(scores, truth).mean


def test_the_plain_function_takes_lists_and_averages_consecutive_runs():
    scores, truth = linear_world(runs=3, noise=1)
    expected = lds(scores, truth)
    arguments = scores.tolist(), list(truth.values.flatten(0, 1)), truth.subset_indices.tolist()
    assert linear_datamodeling_score(*arguments) == (expected.mean, expected.p_value)
    assert linear_datamodeling_score(*arguments, "raw") == (expected.per_query.tolist(), expected.p_values.tolist())
    with pytest.raises(InputError, match=r"\(89, 4\) for 30 subsets"):
        linear_datamodeling_score(scores, arguments[1][1:], arguments[2])
    with pytest.raises(InputError, match="one of mean, raw"):
        linear_datamodeling_score(*arguments, "median")
    with pytest.warns(UserWarning, match="4 of 4 queries"):
        linear_datamodeling_score(0 * scores, *arguments[1:])
