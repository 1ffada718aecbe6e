"""One table against another."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread
from scipy import special, stats
from sklearn.metrics import accuracy_score, log_loss
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

from lit_attrib import CalibrationMonitor, Diagnostics, compare, prediction_table
from lit_attrib.exceptions import InputError
from lit_attrib.mistakes import comparison
from tests.callbacks.helpers import Echo, overconfident, read_csv, validate
from tests.toys import Toy, blobs

Z, Y = (tensor.numpy() for tensor in overconfident(400, factor=3))
BETTER = Z / 3 + 0.4 * np.eye(4)[Y] + np.random.default_rng(0).normal(0, 0.4, Z.shape)
A, B = prediction_table(Z, Y), prediction_table(BETTER, Y)


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(comparison, "_RESAMPLES", 20)


def figures(logits, labels):
    p = special.softmax(logits, axis=1)
    residuals = (p.argmax(1) == labels) - p.max(1)
    ece = np.abs(np.histogram(p.max(1), 15, (0, 1), weights=residuals)[0]).sum() / len(p)
    return np.array([(p.argmax(1) == labels).mean(), ece, -np.log(p[np.arange(len(p)), labels]).mean()])


def test_changes_figures_and_intervals_agree_with_scipy_and_scikit_learn():
    found, (before, after) = compare(A, B), (z.argmax(1) == Y for z in (Z, BETTER))
    assert found.fixed == np.flatnonzero(after & ~before).tolist()
    assert found.broken == np.flatnonzero(before & ~after).tolist()
    changed = len(found.fixed) + len(found.broken)
    assert found.p_value == pytest.approx(2 * stats.binom.cdf(len(found.broken), changed, 0.5))
    assert found.accuracy.b == pytest.approx(accuracy_score(Y, BETTER.argmax(1)))
    assert found.nll.a == pytest.approx(log_loss(Y, special.softmax(Z, axis=1)))

    def change(rows):
        return figures(BETTER[rows], Y[rows]) - figures(Z[rows], Y[rows])

    everyone = np.arange(400)
    oracle = stats.bootstrap([everyone], change, n_resamples=1500, method="percentile", vectorized=False)
    expected, ours = np.transpose(oracle.confidence_interval), [found.accuracy, found.ece, found.nll]
    expected[1] += change(everyone)[1] - oracle.bootstrap_distribution[1].mean()
    assert [one.difference for one in ours] == pytest.approx(change(everyone))
    for one, interval, error in zip(ours, expected, oracle.standard_error, strict=True):
        assert one.interval == pytest.approx(interval, abs=0.3 * error)
    assert str(found).count("B is better") == str(compare(B, A)).count("A is better") == 3


def test_a_table_against_itself_shows_nothing(few_resamples):
    found = compare(A, A)
    assert (found.fixed, found.broken, found.p_value, found.ece.interval) == ([], [], 1, (0, 0))
    assert str(found).count("no clear difference") == 3


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(1, 30))
def test_the_order_of_rows_is_nothing_and_that_of_the_models_only_a_sign(seed, size):
    order = np.random.default_rng(seed).permutation(400)[:size]
    a = prediction_table(Z[np.sort(order)], Y[np.sort(order)], index=np.sort(order))
    b = prediction_table(BETTER[order], Y[order], index=order)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "_RESAMPLES", 20)
        forth, back = compare(a, b), compare(b, a)
    assert (forth.fixed, forth.p_value) == (back.broken, back.p_value) and set(forth.fixed) <= set(order)
    assert forth.nll.interval == pytest.approx([-end for end in reversed(back.nll.interval)])
    assert forth.ece.b == pytest.approx(figures(BETTER[order], Y[order])[1])


def test_repeating_a_sample_along_a_sequence_adds_no_certainty(few_resamples):
    repeated = compare(*(prediction_table(np.stack([z] * 5, 1), np.stack([Y] * 5, 1)) for z in (Z, BETTER)))
    plain = compare(A, B)
    assert (repeated.samples, repeated.fixed, repeated.p_value) == (400, plain.fixed, plain.p_value)
    assert repeated.nll.interval == pytest.approx(plain.nll.interval)


def test_multi_label_figures_are_those_that_a_trainer_logs(few_resamples, no_pictures):
    labels = torch.tensor(Z + np.random.default_rng(1).normal(0, 4, Z.shape) > 0).double()
    labels[::3, 1] = torch.nan
    loader = DataLoader(TensorDataset(torch.tensor(Z), labels), 100)
    logged = validate(monitor := Diagnostics(), loader, Echo(F.binary_cross_entropy_with_logits))
    found = compare(monitor.table, prediction_table(BETTER, labels))
    assert [found.accuracy.a, found.ece.a, found.nll.a] == pytest.approx(
        [logged[k] for k in ("accuracy", "ece", "nll")]
    )
    before, after = (((z > 0) != labels.numpy()).sum(1) for z in (Z, BETTER))
    assert found.fixed == np.flatnonzero(after < before).tolist()
    found.save("out")
    assert {line["label"] for line in read_csv("changes.csv")} == {"yes", "no"}


def test_a_certain_mistake_has_a_large_but_finite_loss(few_resamples):
    with pytest.warns(UserWarning, match="probability of exactly 0"):
        found = compare(*(prediction_table(p, [0, 1]) for p in ([[1.0, 0], [1, 0]], [[0.9, 0.1], [0.2, 0.8]])))
    assert found.fixed == [1] and np.isfinite(found.nll.interval).all()
    saved = json.loads((found.save("out") / "comparison.json").read_text())
    assert saved["nll"]["a"] == pytest.approx(-np.log(np.finfo(np.float32).tiny) / 2)
    assert saved["caveats"][0].startswith("A: Some labels have a probability of exactly 0")


def test_rows_with_nan_outputs_are_broken_rather_than_dropped(few_resamples):
    logits, right = Z.copy(), Z.argmax(1) == Y
    logits[:40] = np.nan
    with pytest.warns(UserWarning, match="40 rows have a NaN"):
        prediction_table(logits, Y).save("b.safetensors")
    found = compare(A, "b.safetensors")
    assert (found.samples, found.fixed, found.broken) == (400, [], np.flatnonzero(right[:40]).tolist())
    assert [found.accuracy.b, found.ece.b] == pytest.approx([0, 0.1] + 0.9 * figures(Z[40:], Y[40:])[:2])
    assert found.nll.b == np.inf and "B: 40 rows have a NaN" in str(found)
    found.save("out")
    assert [line["prediction_b"] for line in read_csv("changes.csv")] == ["NaN"] * len(found.broken)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (prediction_table(Z[:300], Y[:300]), "A has 400, B has 300, and 300 indices are in both"),
        (prediction_table(Z, Y, index=np.arange(100, 500)), "300 indices are in both"),
        (prediction_table(Z, np.roll(Y, 1)), r"\d+ of their 400 labels differ"),
        (prediction_table(np.c_[Z, Z], Y), "B multiclass with 8 classes"),
        (prediction_table(Z, Y, class_names="abdc"), "class 2 is 'c' in A and 'd' in B"),
        (replace(prediction_table(Z[:9], Y[:9]), partial="it was bad"), "B was stopped early: it was bad"),
        (replace(B, source_index=torch.full((400,), -1)), "does not know which samples"),
    ],
)
def test_tables_over_different_samples_are_refused(other, reason):
    with pytest.raises(InputError, match=reason):
        compare(prediction_table(Z, Y, class_names="abcd"), other)


def recorded(dataset, monitor=Diagnostics, **options):
    validate(monitor := monitor(), DataLoader(dataset, **{"batch_size": 16} | options), Toy())
    return monitor.table


def test_two_data_sets_with_the_same_length_and_labels_are_told_apart(few_resamples, no_pictures):
    first, second = (TensorDataset(blobs(30, seed).tensors[0], torch.arange(30) // 10) for seed in (0, 1))
    a, b = recorded(first), recorded(second)
    with pytest.raises(InputError, match="labels agree, but their inputs do not"):
        compare(a, b)
    assert compare(a, b, same_samples=True).samples == 30
    shuffled = recorded(Subset(first, range(29, -1, -1)), batch_size=7, shuffle=True)
    assert "could not be compared" not in str(compare(a, shuffled))
    with pytest.raises(InputError, match=" 0 indices are in both"):
        compare(recorded(Subset(first, range(0, 30, 2))), recorded(Subset(first, range(1, 30, 2))))


def test_files_tell_whatever_their_place_and_preprocessing(few_resamples, no_pictures):
    def files(folder, content, scale):
        dataset = TensorDataset(scale * blobs(9).tensors[0], torch.arange(9) // 3)
        dataset.paths = [Path(folder, str(number)) for number in range(9)]
        Path(folder).mkdir()
        for path in dataset.paths:
            path.write_text(content + path.name)
        return recorded(dataset, CalibrationMonitor)

    a = files("test", "x", 1)
    assert compare(a, files("moved", "x", 2)).samples == 9
    with pytest.raises(InputError, match="their inputs do not"):
        compare(a, files("train", "y", 1))


def test_the_command_writes_the_changes_and_overwrites_nothing(command, few_resamples):
    names = ["=1+1", "b", "c", "d"]
    replace(A, class_names=names).save("a.safetensors")
    B.save("b.safetensors")
    Path("comparison").mkdir()
    Path("comparison/mine").touch()
    status, out, _ = command("compare a.safetensors b.safetensors")
    saved = json.loads(Path("comparison-2/comparison.json").read_text())
    assert status == 0 and f"B fixes {len(saved['fixed'])} and breaks {len(saved['broken'])}" in out
    assert saved["format"] == "lit_attrib.comparison/1" and saved["fixed"] == compare(A, B).fixed
    lines = read_csv("changes.csv")
    assert sorted(int(line["source_index"]) for line in lines if line["change"] == "broken") == saved["broken"]
    assert all(line["label"] == line["prediction_b" if line["change"] == "fixed" else "prediction_a"] for line in lines)
    assert "'=1+1" in {line["label"] for line in lines} and imread("comparison-2/reliability.png").std() > 0
    assert [path.name for path in Path("comparison").iterdir()] == ["mine"]
