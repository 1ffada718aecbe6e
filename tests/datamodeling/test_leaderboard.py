import numpy as np
import pytest
import torch
from scipy import stats

from lit_attrib import lds, leaderboard
from lit_attrib.exceptions import InputError
from lit_attrib.storage.scores import Scores


def world(seed, subsets=30, queries=12):
    rng = np.random.default_rng(seed)
    effects, masks = rng.normal(size=(40, queries)), rng.permuted(np.tile(np.arange(40) < 20, (subsets, 1)), axis=1)
    truth = (
        torch.tensor(masks @ effects + rng.normal(size=(subsets, queries))),
        torch.tensor(masks).nonzero()[:, 1].view(subsets, -1),
    )
    return [effects + noise * rng.normal(size=effects.shape) for noise in (1.0, 0.2)], truth, masks


def test_rows_are_ranked_and_the_difference_is_scipys_paired_bootstrap():
    (poor, good), truth, masks = world(0)
    table = leaderboard(
        {"poor": poor, "good": Scores(torch.tensor(good), details={"seconds": 2.0}), "flat": 0 * good}, truth
    )
    assert list(table.index) == ["good", "poor", "flat"] and table.loc["flat", "undefined"] == 12
    assert table.loc["good", "seconds"] == 2 and np.isnan(table.loc["poor", "seconds"])
    assert tuple(table.loc["poor", ["low", "high"]]) == lds(poor, truth).interval

    def difference(rows, columns):
        actual, *predicted = (
            stats.rankdata(x[rows][:, columns], axis=0) for x in (truth[0].numpy(), masks @ poor, masks @ good)
        )
        return np.subtract(*(stats.pearsonr(actual, x).statistic.mean() for x in predicted))

    rng = np.random.default_rng(1)
    draws = [difference(rng.integers(30, size=30), rng.integers(12, size=12)) for _ in range(500)]
    assert table.loc["poor", "difference"] == pytest.approx(difference(np.arange(30), np.arange(12)))
    assert list(table.loc["poor", ["difference_low", "difference_high"]]) == pytest.approx(
        np.quantile(draws, [0.025, 0.975]), abs=0.03
    )


def test_pairing_makes_a_near_twins_interval_narrow():
    (poor, good), truth, _ = world(1)
    twin = leaderboard({"poor": poor, "twin": poor + 0.02 * good}, truth, against="poor").loc["twin"]
    assert twin.difference_high - twin.difference_low < (twin.high - twin.low) / 5


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ({}, {}, "by name"),
        ({"a": torch.ones(12, 40)}, {}, "a: The scores have shape"),
        ({"a": 0}, {"against": "b"}, "named 'a'"),
    ],
)
def test_bad_input(scores, options, message):
    with pytest.raises(InputError, match=message):
        leaderboard(scores, world(0)[1], **options)
