"""The noise model, the neighbours and the interval of a gain, on data whose truth is known."""

import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors

from lit_attrib.metrics.gains import mean_of, paired_change
from lit_attrib.metrics.label_noise import LabelNoise, Opinions
from lit_attrib.metrics.neighbours import neighbours
from lit_attrib.metrics.running_opinions import RunningOpinions


@pytest.mark.parametrize("classes", [2, 4, 30])
def test_the_chances_are_those_of_bayes_rule_under_the_true_noise(classes):
    rng = np.random.default_rng(0)
    logits = 5 * rng.normal(size=(5000, classes))
    true = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    labels = np.where(rng.random(5000) < 0.2, (true + 1) % classes, true)
    confusion = 0.8 * np.eye(classes) + 0.2 * np.roll(np.eye(classes), 1, axis=1)
    posterior = special.softmax(logits, 1) * confusion.T[labels]
    exact = 1 - posterior[range(5000), labels] / posterior.sum(1)
    # One opinion is too timid, and the other is worthless.
    found = LabelNoise.fit(Opinions.of([logits / 3, rng.normal(size=logits.shape)], labels), labels, classes)
    assert np.abs(found.p_wrong - exact).mean() < 0.04 and np.abs(found.confusion - confusion).max() < 0.1
    assert found.p_wrong.sum() == pytest.approx((labels != true).sum(), rel=0.1)


def test_sound_samples_of_a_rare_class_are_not_singled_out():
    rng, true = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [600, 600, 600, 20])
    logits = 3 * (rng.normal(size=(1820, 4)) + 3 * np.eye(4)[true]) - [0, 0, 0, 10]
    labels = np.where(np.arange(1820) % 20 + (true == 3) == 0, (true + 1) % 3, true)
    p_wrong = LabelNoise.fit(Opinions.of([logits], labels), labels, 4).p_wrong
    raw = special.softmax(logits, 1)[range(1820), labels]
    assert (raw[true == 3] < 0.5).sum() >= 8 and (p_wrong[true == 3] > 0.5).sum() <= 1
    assert average_precision_score(labels != true, p_wrong) > 0.9


def test_running_opinions_are_weighted_means_in_bounded_room():
    rng, labels = np.random.default_rng(0), np.arange(20) % 5
    for classes in (5, 100):
        visits = 6 * rng.normal(size=(20, classes)) + 0.1 * rng.normal(size=(3, 2, 20, classes))
        running = RunningOpinions.empty(21, classes)
        for epoch, twice in enumerate(visits):
            running.add(np.tile(range(20), 2), np.concatenate(twice), np.tile(labels, 2), epoch)
        expected = np.take_along_axis(np.average(visits.mean(1), 0, [1, 1 / 4, 1 / 9]), running.classes[:20], 1)
        np.testing.assert_allclose(running.means[:20, :5, 1], expected[:, :5], atol=1e-4)
        running.add(np.array([3]), visits[0, 0, :1], np.array([0]), 3)
        assert running.classes.shape == (21, min(classes, 16)) and np.flatnonzero(~running.judged).tolist() == [3, 20]


@pytest.mark.parametrize(("size", "recall"), [(500, 1), (5000, 0.8)])
def test_neighbours_and_copies_against_an_exact_search(size, recall):
    features = torch.randn(size, 12)
    features[-100:] = features[:100] + 0.02 * torch.randn(100, 12)
    found = neighbours(features, 5, among=size - 50)
    assert found.original.tolist() == [*range(size - 100), *range(100)]
    exact = NearestNeighbors(n_neighbors=5).fit(features[: size - 50]).kneighbors()[1][100:400]
    assert np.mean([np.isin(own, other) for own, other in zip(found.nearest[100:400], exact, strict=True)]) >= recall
    assert neighbours(torch.ones(30, 4), 5, among=30).original.tolist() == list(range(30))


def test_without_one_source_of_noise_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=200)
    for table, own in [(np.tile(values[:5, None], 50), values[:5]), (np.tile(values, (5, 1)), values)]:
        found = paired_change(mean_of(table), table.shape[1], resamples=3000).interval
        assert found == pytest.approx(tuple(stats.ttest_1samp(own, 0).confidence_interval()), rel=0.05)


@pytest.mark.parametrize("spreads", [(0.1, 0, 1), (0, 1, 0.3), (0.1, 1, 1), (0, 0, 1)])
def test_the_interval_covers_seeds_samples_and_their_interplay(spreads):
    rng, missed = np.random.default_rng(0), 0
    for _ in range(150):
        table = sum(one * rng.normal(size=shape) for one, shape in zip(spreads, [(5, 1), 80, (5, 80)], strict=True))
        low, high = paired_change(mean_of(table), 80, resamples=40).interval
        missed += not low < 0 < high
    assert missed / 150 < 0.09
