"""A planted group of mislabelled look-alikes, from the mistakes to the proof."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import Blame, ModelBank, blame, verify
from lit_attrib.exceptions import InputError
from tests.toys import Toy, make_loop, margins, trained

make_module = partial(Toy, 0.3, lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3)))


def pictures(count, group, label, seed):
    """A bright pixel shows the class. The first few, of class 0, have a bright corner and get `label`."""
    labels = torch.cat([torch.zeros(group).long(), torch.arange(count) % 3])
    pixels = 0.2 * torch.rand(len(labels), 16, generator=torch.Generator().manual_seed(seed)) + torch.eye(16)[labels]
    pixels[:group, -1], labels[:group] = 2, label
    dataset = TensorDataset(pixels.view(-1, 1, 4, 4), labels)
    dataset.classes = ["cat", "=dog|<b>", "$fox$"]
    return dataset


DATA, QUERIES = DataLoader(pictures(90, 8, 1, 0), 14, shuffle=True), DataLoader(pictures(12, 5, 0, 1), 6)


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return trained(make_module(), DATA, 15)


def test_the_planted_group_is_blamed_and_proved(module):
    loop = make_loop(make_module, DATA, stack=4, trainer={"max_epochs": 15})
    found = blame(module, DATA, QUERIES, loop, cell=("cat", 1), top=8, extra_models=4)
    inputs, labels = QUERIES.dataset.tensors
    assert found.errors["query"].tolist() == margins(module(inputs), labels).argsort()[:5].tolist()
    assert set(found.errors["prediction"]) == {"=dog|<b>"} and set(found.ranking["index"][:8]) == set(range(8))
    assert set(found.samples.query("pushed == 'towards'")["index"]) == set(range(8))
    assert (np.sign(found.samples["score"]) == found.samples["pushed"].map({"towards": -1, "back": 1})).all()

    proof = found.prove(runs=4)
    assert proof["flipped"].to_dict() == {"nothing": 0, "blamed": 5, "random": 0} and proof["removed"].tolist() == [
        0,
        8,
        8,
    ]
    assert proof.loc["blamed", "low"] > 3 * abs(proof.loc["random", "change"])

    means = {}
    for bank in map(ModelBank, (loop.dirpath / "proof").iterdir()):
        gone = [sorted(set(range(98)) - set(row.tolist())) for row in bank.subset_indices]
        name = "nothing" if not gone[0] else "blamed" if gone[0] == list(range(8)) else "random"
        assert all((DATA.dataset.tensors[1][row] == 1).all() for row in gone)
        assert name != "random" or (min(map(min, gone)) >= 8 and gone[0] != gone[1])
        twin, means[name] = make_module(), []
        for run in range(4):
            twin.load_state_dict(bank.state_dict(run))
            means[name].append(margins(twin(inputs), labels)[:5].mean().item())
    expected = stats.ttest_rel(means["blamed"], means["nothing"]).confidence_interval()
    assert tuple(proof.loc["blamed", ["low", "high"]]) == pytest.approx(tuple(expected), abs=1e-4)

    loaded = Blame.load(found.save("blame"))
    assert loaded.proof.equals(proof) and loaded.samples.equals(found.samples)
    assert torch.equal(loaded.scores.values, found.scores.values)
    assert found.edits().dropped == list(range(8)) and len(found.edits().apply(DATA.dataset)) == 90
    with pytest.raises(InputError, match="chose the edits"):
        verify(loop, found.edits(), QUERIES)


def test_saving_keeps_text_as_text_and_earlier_results(module, tmp_path):
    found, logger = blame(module, DATA, QUERIES, num_errors=2, top=3), TensorBoardLogger(tmp_path)
    first, second = found.save(tmp_path / "blame", logger), found.save(tmp_path / "blame")
    assert second.name == "blame-2" and (first / "blame_rows.png").exists()
    assert pd.read_csv(first / "blame_errors.csv")["prediction"].tolist() == ["'=dog|<b>"] * 2
    assert pd.read_csv(first / "blame_samples.csv")["index"].tolist() == found.samples["index"].tolist()
    assert EventAccumulator(logger.log_dir).Reload().Tags()["images"] == ["blame/rows", "0_summary/card"]
    with pytest.raises(InputError, match="loop="):
        found.prove()


def test_scores_from_elsewhere_cover_all_queries_and_samplers_keep_their_indices(module):
    values, data = torch.randn(98, 17), DataLoader(DATA.dataset, 7, sampler=range(50, 98))
    found = blame(module, data, QUERIES, attributor=lambda problem: values, num_errors=1, top=1)
    column = values[50:, found.errors["query"][0]]
    assert found.samples["index"].tolist() == [50 + column.argmin(), 50 + column.argmax()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": (2, 0)}, r"no mistake in the cell \(2, 0\)"),
        ({"cell": ("cow", 0)}, "no class 'cow'"),
        ({"cell": "01"}, "cell must be"),
        ({"top": 0}, "top must be"),
    ],
)
def test_bad_options(module, options, message):
    with pytest.raises(InputError, match=message):
        blame(module, DATA, QUERIES, **options)
