"""From planted errors to edits, and to the gain that they bring."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from sklearn import metrics as sk
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

from lit_attrib import Edits, Gain, ModelBank, curate, verify
from lit_attrib.exceptions import InputError
from tests.causes.planted import NAMES, TEST, Learner, loop_on, planted
from tests.toys import Toy

DATA = planted()


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return loop_on(DATA, tmp_path_factory.mktemp("bank"))


@pytest.fixture(scope="module")
def edits(loop):
    return curate(loop)


@pytest.fixture(scope="module")
def gain(loop, edits):
    return verify(loop, edits, TEST, runs=3)


def models_in(loop):
    return sorted(loop.dirpath.rglob("run_*.safetensors"))


def test_planted_errors_are_counted_ranked_and_edited(edits):
    frame = edits.frame
    assert sorted(frame["index"]) == list(range(240)) and frame["p_wrong"].is_monotonic_decreasing
    assert frame["label"].tolist() == DATA.tensors[1][frame["index"].tolist()].tolist()
    assert frame["label_name"].tolist() == [NAMES[label] for label in frame["label"]] and frame["reason"].all()
    assert sk.average_precision_score(frame["index"] < 48, frame["p_wrong"]) > 0.97
    assert edits.estimated_wrong == pytest.approx(48, rel=0.25) and "are wrong" in str(edits)
    assert sk.f1_score(frame["index"] < 48, frame["action"] != "keep") > 0.85
    assert (frame["suggested"] == frame["index"] % 3)[frame["index"] < 48].mean() > 0.95
    trials = edits.trials.set_index("policy")
    assert len(trials) == 4 and trials.loc[edits.policy, "low"] > 0 and trials.loc["relabel", "relabelled"] > 30


def test_another_policy_needs_no_more_training(loop, edits):
    before, relabelled = models_in(loop), curate(loop, policy="relabel").relabelled
    assert models_in(loop) == before and len(relabelled) > 35
    assert np.mean([label == index % 3 for index, label in relabelled.items()]) > 0.95


def test_validation_rows_choose_the_policy_and_then_cannot_judge_it(loop, edits):
    chosen, inputs = curate(loop, TEST), TEST.dataset.tensors[0]
    first = next(
        bank
        for bank in map(ModelBank, loop.dirpath.glob("proof/*"))
        if sum(map(len, bank.subset_indices)) == 720 and len(bank) == 6
    )
    module, right = Learner(), []
    for subset in range(6):
        module.load_state_dict(first.state_dict(subset))
        right.append(sk.accuracy_score(TEST.dataset.tensors[1], module(inputs).argmax(1)))
    assert chosen.trials["accuracy"][0] == pytest.approx(np.mean(right))
    chosen.save("chosen.csv")
    pd.read_csv("chosen.csv").sample(frac=1, random_state=0).to_csv("sorted.csv", index=False)
    for data in (DataLoader(Subset(TEST.dataset, range(50, 90)), 7), DataLoader(DATA, 50)):
        with pytest.raises(InputError, match="training data or chose the edits"):
            verify(loop, "sorted.csv", data)


def test_the_gain_is_that_of_the_stored_models(loop, edits, gain):
    assert gain.helped and str(gain).startswith("The edits helped.") and gain.after > gain.before + 0.03
    assert gain.interval[0] < gain.after - gain.before < gain.interval[1] and gain.random < gain.after
    bank = next(bank for bank in map(ModelBank, loop.dirpath.glob("proof/*")) if len(bank.subset_indices[0]) == 240)
    (inputs, labels), module, expected = TEST.dataset.tensors, Learner(), []
    for run in range(3):
        module.load_state_dict(bank.state_dict(run))
        p = module(inputs).softmax(1).detach().numpy()
        recalls = sk.recall_score(labels, p.argmax(1), average=None)
        expected.append([sk.accuracy_score(labels, p.argmax(1)), recalls.min(), sk.log_loss(labels, p)])
    np.testing.assert_allclose(gain.table["before"], np.mean(expected, axis=0), rtol=1e-4)


def test_own_measures_lower_is_better_and_overlap_is_left_out(loop, edits, gain):
    own = verify(
        loop, edits, TEST, runs=3, measure=lambda outputs, labels: (outputs.argmax(1) == labels).float().mean()
    )
    assert [own.before, own.after, *own.interval] == pytest.approx([gain.before, gain.after, *gain.interval], abs=1e-6)
    leaky = verify(loop, edits, DataLoader(TEST.dataset + Subset(DATA, range(20)), 64), runs=3, measure="nll")
    assert leaky.helped and leaky.interval[1] < 0 and "20 test samples were left out" in str(leaky)
    assert leaky.after == pytest.approx(gain.table.loc["nll", "after"])
    nothing = verify(loop, Edits.of(), TEST, runs=3)
    assert not nothing.helped and nothing.interval == (0, 0) and nothing.after == gain.before


def test_harmful_edits_are_called_so_and_random_ones_match_them(loop):
    harm = Edits.of(drop=range(50, 200, 3), relabel=dict.fromkeys(range(48, 200, 3), 1))
    assert str(verify(loop, harm, TEST, runs=2)).startswith("The edits made the model worse.")
    banks = [bank for bank in map(ModelBank, loop.dirpath.glob("edited/*/proof/*")) if len(bank) == 2]
    gone = [sorted(set(range(240)) - set(rows.tolist())) for bank in banks for rows in bank.subset_indices]
    assert len(set(map(tuple, gone))) == 3 and all(DATA.tensors[1][rows].tolist() == [2] * 50 for rows in gone)


def test_results_are_stored_whole_and_read_without_torch(edits, gain, tmp_path):
    logger = TensorBoardLogger(tmp_path)
    folder, again = edits.report("found", logger), Gain.load(gain.save("gain", logger))
    assert str(again) == str(gain) and again.table.equals(gain.table)
    loaded = Edits.load(folder)
    assert str(loaded) == str(edits) and loaded.trials.equals(edits.trials) and loaded.dropped == edits.dropped
    page = (folder / "curation_suspects.html").read_text()
    assert page == (loaded.report("again") / "curation_suspects.html").read_text() and "<b>" not in page
    events = EventAccumulator(logger.log_dir).Reload()
    assert {"curation/suspects", "gain/runs"} <= set(events.Tags()["images"])
    assert events.Scalars("gain/accuracy_after")[0].value == pytest.approx(gain.after)
    assert json.loads((folder / "curation.json").read_text())["figures"]["dropped"] == len(edits.dropped)
    program = "import sys; from lit_attrib.storage.stored import *; StoredResult.read(CURATION, 'found'); "
    assert (
        subprocess.check_output([sys.executable, "-c", program + "print('torch' in sys.modules)"]).strip() == b"False"
    )


def test_clean_data_stays_as_it_is_and_copies_are_found_and_held_out_together():
    clean, held_out = planted(wrong=0), planted(30, 0, seed=2)
    inputs, labels = clean.tensors
    inputs[103], inputs[200], inputs[201], labels[201] = inputs[100], inputs[2] + 0.05, inputs[7], 1
    inputs[150], held_out.tensors[0][5] = inputs[31], inputs[10]
    loop = loop_on(clean, groups=np.arange(240) // 2)
    found = curate(loop, splits=2, held_out=DataLoader(held_out, 8))
    assert len(found.dropped) + len(found.relabelled) <= 2 and found.estimated_wrong < 4
    pairs = found.duplicates[["set", "index", "original", "conflict"]].itertuples(index=False, name=None)
    within = {("train", 103, 100, False), ("train", 200, 2, False), ("train", 201, 7, False), ("train", 150, 31, True)}
    assert set(pairs) == within | {("held_out", 5, 10, True)}
    first = max(map(ModelBank, loop.dirpath.glob("proof/*")), key=lambda bank: sum(map(len, bank.subset_indices)))
    for inside in (np.isin(np.arange(240), rows) for rows in first.subset_indices):
        assert (inside[::2] == inside[1::2]).all() and inside[100] == inside[103] and inside[2] == inside[7]


@pytest.mark.parametrize(("distance", "edited"), [(4, True), (0.8, False)])
def test_without_a_gain_in_accuracy_only_sure_errors_are_edited(distance, edited):
    """With two features, a linear model cannot learn a wrong label, so its accuracy has nothing to gain."""
    true = torch.arange(600) % 2
    data = TensorDataset(torch.randn(600, 2) + 2 * distance * torch.eye(2)[true], true ^ (torch.arange(600) < 60))
    loop = loop_on(DataLoader(data, 600), make_module=partial(Toy, 0.5, partial(nn.Linear, 2, 2)))
    found = curate(loop, splits=2)
    assert found.dropped == list(range(60)) * edited and not found.relabelled


class Texts(Toy):
    """One logit, labels that are words, and a sampler that leaves some rows out."""

    def __init__(self):
        super().__init__(3.0, partial(nn.Linear, 26, 1))

    def training_step(self, batch, batch_idx):
        return F.binary_cross_entropy_with_logits(self(batch["letters"])[:, 0], batch["labels"])

    validation_step = training_step


def counted(rows):
    letters = [[row["text"].count(chr(97 + n)) / 4 for n in range(26)] for row in rows]
    return {"letters": torch.tensor(letters), "labels": torch.tensor([float(row["mood"] == "good") for row in rows])}


def test_texts_with_named_labels_and_a_binary_model():
    rng, moods = np.random.default_rng(0), ["bad", "good"]
    texts = ["".join(rng.choice(list(["abcdefghijklm", "nopqrstuvwxyz"][n % 2]), 12)) for n in range(130)]
    rows = [{"text": text, "mood": moods[(n + (10 <= n < 22)) % 2]} for n, text in enumerate(texts)]
    loader = DataLoader(rows, 60, sampler=range(10, 130), collate_fn=counted)
    found = curate(loop_on(loader, make_module=Texts, stack=1, trainer={"max_epochs": 4}), policy="relabel", splits=2)
    assert found.frame["text"].tolist() == [texts[index] for index in found.frame["index"]] and len(found.frame) == 120
    assert sorted(found.relabelled) == list(range(10, 22)) and texts[10] in found._repr_html_()
    assert found.apply(rows)[10] == {"text": texts[10], "mood": "bad"} and rows[10]["mood"] == "good"


class TwoLabels(Learner):
    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[2])

    validation_step = training_step


def test_what_cannot_work_is_refused_before_any_training(loop):
    twice = loop_on(TensorDataset(*DATA.tensors, DATA.tensors[1]), make_module=TwoLabels)
    own_loader = loop_on(DATA, "own", make_loader=lambda rows: DataLoader(Subset(DATA, rows), 60))
    relabel = Edits.of(relabel={60: 1})
    for message, call in {
        "could be any of 1, 2": lambda: curate(twice, policy="relabel"),
        "does not score the new labels": lambda: verify(
            twice, relabel, DataLoader(TensorDataset(*TEST.dataset.tensors, TEST.dataset.tensors[1]), 99), label=1
        ),
        "make_loader builds": lambda: verify(own_loader, relabel, TEST),
        "fewer than two labelled": lambda: curate(twice, DataLoader([(DATA[0][0], -100, -100)] * 3, 3)),
        "make_loader draws": lambda: curate(own_loader, TEST, drop_harmful=1),
        "validation data is training data": lambda: curate(loop, DataLoader(DATA, 99)),
        "needs a SubsetRetrainLoop": lambda: curate(Learner()),
        "policy must be one of": lambda: curate(loop, policy="fix"),
        "measure must return": lambda: verify(loop, relabel, TEST, measure=lambda outputs, labels: outputs),
        "index 240": lambda: verify(loop, Edits.of(drop=[240]), TEST),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    assert not models_in(twice) and not models_in(own_loader)
