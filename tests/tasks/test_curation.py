"""Planted errors are found in every task, and values can be edited."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from sklearn.metrics import jaccard_score
from torch.utils.data import TensorDataset

from lit_attrib import Edits, curate, verify
from lit_attrib.causes.labelled import preview_of
from lit_attrib.causes.scoring import scoring_for
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.cell_noise import of_answers
from lit_attrib.samples.vocabulary import Vocabulary
from lit_attrib.tasks import Predictions, SingleLabel
from tests.tasks.modules import CASES, WORDS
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


@pytest.mark.parametrize("name", ["regression", "multi-label", "tagging"])
def test_copies_conflict_if_a_label_that_both_have_differs(name):
    case = CASES[name]
    train = case.loader(24, batch_size=24)
    for copy in (4, 8):
        for part, original in zip(train.dataset[copy], train.dataset[0], strict=True):
            part.copy_(original.nan_to_num_())
    train.dataset[4][1].view(-1)[0] = train.dataset[0][1].view(-1)[0] == 0
    if name == "multi-label":
        train.dataset[0][1][1] = train.dataset[4][1][1] = 1
        train.dataset[8][1][1] = torch.nan
    loop = make_loop(case.make_module, train, trainer={"max_epochs": 1}, stack="auto")
    conflicts = curate(loop, splits=2).duplicates.set_index("index")["conflict"]
    assert conflicts[4] and not conflicts[8]


def test_random_edits_of_a_rare_label_change_as_many_labels(monkeypatch):
    case, trained_on = CASES["multi-label"], []
    train = case.loader(40, batch_size=40)
    labels = train.dataset.tensors[1].zero_()
    labels[:6, 0] = 1
    loop = make_loop(case.make_module, train, trainer={"max_epochs": 1}, stack="auto")
    on_data = loop.on_data
    monkeypatch.setattr(loop, "on_data", lambda loader: trained_on.append(loader.dataset) or on_data(loader))
    verify(loop, Edits.of(relabel={index: {0: 0} for index in range(4)}), case.loader(12, seed=1), runs=2)
    assert [sum(label.sum() for _, label in dataset) for dataset in trained_on] == [2, 2]


def test_the_iou_of_a_gain_leaves_out_an_ignored_class():
    logits, labels = torch.randn(3, 4, 5, 5), torch.randint(4, (3, 5, 5))
    predictions = Predictions(logits, labels.where(labels > 0, -100), SingleLabel(), ignored_class=0)
    scoring = scoring_for(predictions)
    expected = jaccard_score(labels[labels > 0], logits.argmax(1)[labels > 0], labels=[1, 2, 3], average="macro")
    assert scoring.measures([scoring.read(predictions)])["iou"](np.arange(3)) == pytest.approx([expected])


def test_tokens_are_previewed_as_text():
    assert preview_of(torch.tensor([1, 2, 4]), None, Vocabulary.of(WORDS)) == "the cat sat"


def test_rows_and_lists_of_class_numbers_are_refused():
    with pytest.raises(InputError, match="Name the outputs"):
        Edits.of(relabel={0: torch.tensor([0.0, 1.0])})
    with pytest.raises(InputError, match="lists of class numbers"):
        Edits.of(relabel={0: {0: torch.tensor(1)}}).apply([("a", [3]), ("b", [0, 2])])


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
        ('index,action,new_label\n3,relabel,"0=1,250 1=2"', "thousands separator"),
        ('index,action,new_label\n3,relabel,"0=1,250=0"', {3: {0: 1, 250: 0}}),
        ("index;action;new_label;task\n3;relabel;3,125;\n4;relabel;\u22120,5;regression", {3: 3.125, 4: -0.5}),
        ("index;action;new_label;task\n3;relabel;12.000;regression\n4;relabel;0,5;", "line 2: .*thousands separator"),
        ("index,action,new_label,task\n3,relabel,2=5,Multi-label", "labels with 0 or 1"),
        ("index,action,new_label,task\n3,relabel,2,\n4,drop,,Tokens", "only dropped"),
        ("index,action,new_label\n3,relabel,2=yes", "as in 3=1 7=0"),
        ("index,action,new_label\n3,relabel,2.5", "a column task that says regression"),
    ],
)
def test_typed_values(text, expected):
    Path("typed.csv").write_text(text, "utf-8")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            Edits.load("typed.csv").apply([])
    else:
        assert Edits.load("typed.csv").relabelled == expected


def test_the_chance_of_a_flip_is_that_of_bayes_rule():
    rng = np.random.default_rng(0)
    logits = 4 * rng.normal(size=(4000, 6))
    flipped = rng.random(logits.shape) < 0.03
    labels = ((rng.random(logits.shape) < expit(logits)) ^ flipped).astype(int)
    exact = expit(logit(0.03) - logits * (2 * labels - 1))
    labels[::7, 2], exact[::7, 2] = -1, 0
    found = of_answers([logits / 2 + np.arange(6) / 4], labels).p_cells
    assert abs(found - exact).mean() < 0.005 and found.sum() == pytest.approx(exact.sum(), rel=0.15)


def test_targets_that_are_all_too_high_do_not_pass_for_sound():
    _, edits, _ = planted("regression")
    assert edits.policy != "keep" and (edits.frame.query("index < 6")["action"] != "keep").all()
