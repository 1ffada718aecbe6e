"""Planted errors are found in every task, and values can be edited."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from lit_attrib import Edits, curate, verify
from lit_attrib.exceptions import InputError
from tests.tasks.modules import CASES
from tests.toys import make_loop

pytestmark = pytest.mark.usefixtures("no_pictures", "one_core")


def planted(name, policy="auto"):
    """The first 6 of 120 samples are wrong."""
    case = CASES[name]
    train = case.loader(120, batch_size=30)
    for index in range(6):
        inputs, labels = train.dataset[index]
        if name == "multi-label":
            inputs[1], labels[1] = 2, 0
        elif name == "tagging":
            labels[2] = (labels[2] + 1) % 3
        else:
            labels.copy_(labels + 6 if name == "regression" else labels.flip(0))
    loop = make_loop(case.make_module, train, trainer={"max_epochs": 15}, stack="auto")
    edits = curate(loop, splits=2, policy=policy)
    assert len(set(edits.frame["index"][:6]) & set(range(6))) >= 5
    return loop, edits, case.loader(40, seed=1)


def test_wrong_targets_are_mended_and_that_helps():
    loop, edits, test = planted("regression", "relabel")
    x, y = loop.source.loader.dataset.tensors
    mended = Edits.load(edits.report("edits")).relabelled
    assert mended == edits.relabelled and [mended[n] for n in range(6)] == pytest.approx(y[:6] - 6, abs=1.2)
    gain = verify(loop, edits, test, runs=3)
    assert gain.measure == "rmse" and gain.helped and gain.after < gain.before and "RMSE went from" in repr(gain)
    assert edits.apply(TensorDataset(x, y))[0][1] == pytest.approx(mended[0]) and y[0] > 3
    with pytest.raises(InputError, match="regression, whose measures are rmse"):
        verify(loop, edits, test, measure="accuracy")


def test_the_wrong_label_is_named():
    _, edits, _ = planted("multi-label", "relabel")
    cells = edits.cells.query("index < 6 and p_wrong > 0.5")
    assert len(cells) >= 5 and set(zip(cells["name"], cells["suggested"], strict=True)) == {("b", 1)}
    assert Edits.load(edits.report("edits")).relabelled[int(cells["index"].iloc[0])] == {1: 1}


def test_the_wrong_tag_is_marked():
    _, edits, _ = planted("tagging")
    assert set(edits.cells.query("index < 6 and p_wrong > 0.5")["position"]) == {2}
    assert (edits.report("edits") / "curation_suspects.html").read_text(encoding="utf-8").count("«") >= 6


def test_wrong_masks_are_tinted():
    _, edits, _ = planted("segmentation", "drop")
    assert set(range(6)) <= set(edits.dropped) and len(edits.dropped) < 9
    assert (edits.report("edits") / "curation_suspects.html").read_text().count("<img") == 24


@pytest.mark.parametrize("form", [torch.tensor, np.array, list, tuple])
def test_values_keep_the_labels_form(form):
    dataset = [{"x": 0, "labels": form([0.0, 1.0, 0.0])}]
    label = Edits.of(relabel={0: {1: 0, 2: 1}}).apply(dataset)[0]["labels"]
    assert type(label) is type(dataset[0]["labels"]) and list(label) == [0, 0, 1]
    assert list(dataset[0]["labels"]) == [0, 1, 0]


@pytest.mark.parametrize(("new", "label"), [(1.5, 3), (1.5, [0.0, 1.0]), ({2: 1}, [0, 1]), (1.0, "cat")])
def test_a_value_that_does_not_fit_is_refused(new, label):
    with pytest.raises(InputError, match="does not fit"):
        Edits.of(relabel={0: new}).apply([(0, label)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Index;Action;New label;Task\n3;Relabel;-2,5;Regression\n4;drop;;", {3: -2.5}),
        ('index,action,new_label\n3,relabel,"2 = 1, 7=0"\n4,relabel,0=1e-3', {3: {2: 1, 7: 0}, 4: {0: 0.001}}),
        ('index,action,new_label,task\n3,relabel,"1,250",regression', "thousands separator"),
        ("index,action,new_label\n3,relabel,2=yes", "as in 3=1 7=0"),
        ("index,action,new_label\n3,relabel,2.5", "a column task that says regression"),
    ],
)
def test_typed_values(text, expected):
    Path("typed.csv").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Edits.load("typed.csv")
    else:
        assert Edits.load("typed.csv").relabelled == expected
