"""Slices and repair, from arrays."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, adjusted_rand_score

from lit_attrib.exceptions import InputError
from lit_attrib.mistakes.clusters import tsne
from lit_attrib.mistakes.repair import Repair, _overrides
from lit_attrib.mistakes.slice_summaries import describe_slices
from lit_attrib.mistakes.slices import find_slices


def world(n=2000, width=60, seed=0, error_rate=0.05):
    """Five classes far apart, and a twentieth of the samples shifted, of which the model gets most wrong."""
    rng = np.random.default_rng(seed)
    labels, corrupted = rng.integers(5, size=n), rng.random(n) < 0.05
    features = rng.normal(size=(n, width)) + 10 * np.eye(width)[labels] + 15 * np.outer(corrupted, np.eye(width)[5])
    wrong = rng.random(n) < np.where(corrupted, 0.8, error_rate)
    return features, labels, (labels + wrong) % 5, corrupted


@pytest.mark.parametrize(("reduction", "n"), [("pca", 2000), ("tsne", 1000)])
def test_a_planted_subgroup_is_found(reduction, n):
    features, labels, predictions, corrupted = world(n)
    found = find_slices(features, labels, predictions, n_clusters=20, reduction=reduction)
    flagged = np.concatenate([found.members(one.number) for one in found.weak])
    assert corrupted[flagged].mean() > 0.9 and corrupted[flagged].sum() > 0.5 * corrupted.sum()


def test_every_figure_of_a_slice_is_of_the_held_out_half():
    features, labels, predictions, _ = world()
    found = find_slices(features, labels, predictions, index=np.arange(2000) + 100, class_names="abcde")
    held_out, wrong, p_values = found.clusters.held_out, labels != predictions, []
    assert held_out.sum() == sum(one.size for one in found.slices) == 1000
    for one in found.slices:
        inside = found.clusters.assignment == one.number
        cells = [[np.sum(held_out & side & kind) for kind in (wrong, ~wrong)] for side in (inside, ~inside)]
        p_values.append(stats.fisher_exact(cells, alternative="greater").pvalue)
        assert [one.errors, one.size - one.errors] == cells[0] and one.p_value == pytest.approx(p_values[-1])
        assert one.interval == pytest.approx(stats.binomtest(one.errors, one.size).proportion_ci(method="wilson"))
        assert one.lift == pytest.approx(wrong[held_out & inside].mean() / wrong[held_out].mean())
        rows = np.flatnonzero(held_out & inside & wrong)
        pairs = Counter(("abcde"[labels[row]], "abcde"[predictions[row]]) for row in rows)
        assert (one.confusion[2] == pairs[one.confusion[:2]] == max(pairs.values())) if pairs else not one.confusion
        assert [index - 100 for index in one.exemplars] == sorted(rows, key=found.clusters.distances.__getitem__)[:8]
    scaled = np.array(p_values) * len(p_values) / np.arange(1, len(p_values) + 1)  # the slices come sorted
    assert [one.q_value for one in found.slices] == pytest.approx(np.minimum.accumulate(scaled[::-1])[::-1])


def test_shuffled_labels_give_no_gain_and_no_slice_beyond_the_stated_rate():
    rng, runs = np.random.default_rng(0), []
    features, _, predictions, _ = world(400, width=8)
    for seed in range(100):
        labels = rng.integers(5, size=400)
        runs.append(find_slices(features, labels, predictions, seed=seed))
    assert sum(bool(run.weak) for run in runs) <= 5
    assert sum(run.repair.interval[0] > 0 for run in runs) <= stats.binom.ppf(0.99, 100, 0.025)
    assert abs(np.mean([run.repair.gain for run in runs])) < 0.01


@given(seed=st.integers(0, 2**40), n=st.integers(4, 200), width=st.sampled_from([1, 3, 60]))
def test_no_held_out_label_can_alter_a_prediction(seed, n, width):
    rng = np.random.default_rng(seed)
    features, (labels, predictions, others) = rng.normal(size=(n, width)), rng.integers(4, size=(3, n))
    found = find_slices(features, labels, predictions, seed=seed)
    held_out = found.clusters.held_out
    again = find_slices(features, np.where(held_out, others, labels), predictions, seed=seed)
    assert np.array_equal(found.repair.predictions, again.repair.predictions)
    assert found.repair.before == pytest.approx(accuracy_score(labels[held_out], predictions[held_out]))
    assert found.repair.after == pytest.approx(accuracy_score(labels[held_out], found.repair.predictions[held_out]))


def test_held_out_features_do_not_shape_the_clusters():
    features, labels, predictions, _ = world(400)
    found = find_slices(features, labels, predictions).clusters
    features[found.held_out] *= -3
    again = find_slices(features, labels, predictions).clusters
    assert adjusted_rand_score(found.assignment[~found.held_out], again.assignment[~found.held_out]) == 1


def test_a_poor_model_gains_a_lot_and_a_good_one_nothing():
    features, labels, _, _ = world()
    poor = find_slices(features, labels, np.zeros_like(labels))
    assert poor.repair.before < 0.25 and poor.repair.after > 0.98
    assert f"raises held-out accuracy from {poor.repair.before:.1%} to" in describe_slices(poor)[-1]
    # Its features say nothing, so a vote in every cluster would ruin it.
    good = find_slices(np.random.normal(size=(2000, 5)), labels, (labels + (np.arange(2000) % 10 == 0)) % 5)
    assert (good.repair.fixed, good.repair.broken, good.repair.overrides) == (0, 0, {})
    assert [text[:8] for text in describe_slices(good)] == ["No slice", "Repair b"]
    assert "no clear difference" in describe_slices(good)[1]


def test_a_model_that_nothing_can_beat_is_hardly_harmed():
    def gain(seed):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(2000, 4))
        labels = (features + rng.gumbel(size=features.shape)).argmax(axis=1)  # so the features are the true logits
        return find_slices(features, labels, features.argmax(axis=1), seed=seed).repair.gain

    assert abs(np.mean([gain(seed) for seed in range(10)])) < 0.005


@given(seed=st.integers(0, 1000), skill=st.floats(0, 1))
def test_the_overrides_are_those_that_leaving_each_sample_out_would_choose(seed, skill):
    rng = np.random.default_rng(seed)
    homes = rng.integers(6, size=60)
    labels = np.where(rng.random(60) < 0.4, homes % 3, rng.integers(3, size=60))
    predictions = np.where(rng.random(60) < skill, labels, 0)

    def vote(members):
        counts = np.bincount(labels[members], minlength=3)
        return counts.argmax(), counts.max() - (labels == predictions)[members].sum()

    def accuracy(needed):
        votes = [vote((homes == homes[row]) & (np.arange(60) != row)) for row in range(60)]
        return accuracy_score(
            labels, [v if lead >= needed else p for (v, lead), p in zip(votes, predictions, strict=True)]
        )

    needed = max([np.inf, *range(1, 20)], key=accuracy)
    expected = {home: label for home in range(6) for label, lead in [vote(homes == home)] if lead >= needed}
    assert _overrides(homes, labels, predictions) == expected


@pytest.mark.parametrize("chances", [(0.3, 0.05), (0.02, 0.01), (0.6, 0.3)])
def test_the_interval_covers_the_true_gain(chances):
    draws = np.random.multinomial(200, [*chances, 1 - sum(chances)], size=4000).tolist()
    low, high = np.array([Repair(200, 100, *draw[:2], {}, np.empty(0)).interval for draw in draws]).T
    assert 0.94 < np.mean((low <= chances[0] - chances[1]) & (chances[0] - chances[1] <= high)) < 0.985


def test_the_sentences_name_the_weakest_slice():
    features, labels, predictions, _ = world()
    found = find_slices(features, labels, predictions, class_names=["ant", "bee", "cat", "dog", "eel"])
    (weakest, together, _), one = describe_slices(found), min(found.slices, key=lambda one: one.p_value)
    assert f"Slice {one.number} is the weakest: {one.errors} of its {one.size} " in weakest
    assert f"“{one.confusion[0]}” taken for “{one.confusion[1]}”" in weakest
    assert together.startswith(f"The {len(found.weak)} weak slices")
    assert len(describe_slices(find_slices(features[:50], labels[:50], labels[:50]))) == 1


@pytest.mark.parametrize(("n", "wanted", "count"), [(5, 256, 1), (320, 256, 10), (320, 3, 3)])
def test_few_samples_get_fewer_clusters(n, wanted, count):
    assert find_slices(*world(n)[:3], n_clusters=wanted).clusters.count == count


def test_samples_that_are_all_alike_make_one_slice_and_still_a_map():
    labels = np.arange(64) % 2
    found = find_slices(np.ones((64, 70), dtype=np.float32), labels, 0 * labels)
    assert [one.lift for one in found.slices] == [1] and not found.weak
    assert np.isfinite(tsne(found.clusters.points[:4], 0)).all()


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.ones((5, 2)), np.ones(4, dtype=int), "do not go together"),
        (np.ones((3, 2)), np.ones(3, dtype=int), "at least 4"),
        (np.ones((4, 2)), np.array([0, 1, -100, 1]), "class numbers"),
        (np.full((4, 2), np.nan), np.ones(4, dtype=int), "NaN"),
    ],
)
def test_bad_arrays_are_refused(features, labels, message):
    with pytest.raises(InputError, match=message):
        find_slices(features, labels, labels)
