"""The baselines and measures that researchers set beside a method."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from lit_attrib import attribute, brittleness, ground_truth, lds, leave_one_out_correlation, self_influence
from lit_attrib.datamodeling.truth import GroundTruth
from lit_attrib.exceptions import InputError
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.scores import Scores
from tests.tasks.modules import CASES
from tests.toys import Toy, loader, make_loop, margins, trained

TRAIN, QUERIES = loader(24, shuffle=True), loader(5, seed=2)
LINEAR = partial(Toy, 0.3, partial(nn.Linear, 5, 3))


def test_similarity_is_the_signed_cosine_of_the_last_layers_inputs():
    module, (x, y), (qx, qy) = Toy(), TRAIN.dataset.tensors, QUERIES.dataset.tensors
    cosines = cosine_similarity(*(module.net[:2](inputs).detach() for inputs in (x, qx)))
    expected = np.where(y[:, None] == qy, cosines, -cosines)
    np.testing.assert_allclose(attribute("similarity", module, TRAIN, QUERIES).values, expected, atol=1e-6)
    alone = DataLoader([QUERIES.dataset[0]], 8)
    np.testing.assert_allclose(attribute("similarity", module, TRAIN, alone).values, expected[:, :1], atol=1e-6)


class Reader(Toy):
    def forward(self, texts):
        return self.net(torch.tensor([[len(text) / 10] * 5 for text in texts]))


def test_bm25_follows_its_formula():
    train = [("The cat sat", 0), ("a cat, a CAT and a dog", 1), ("birds", 0)]
    scores = attribute("bm25", Reader(), DataLoader(train, 3), DataLoader([("my cat", 0), ("fish", 1)], 2)).values

    def expected(count, length):
        return math.log(1 + 1.5 / 2.5) * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length / (11 / 3)))

    np.testing.assert_allclose(scores, [[expected(1, 3), 0], [-expected(2, 7), 0], [0, 0]], rtol=1e-6)
    with pytest.raises(InputError, match="a text or a row of token numbers"):
        attribute("bm25", Toy(), TRAIN, QUERIES)


def test_self_influence_is_each_samples_score_for_itself(monkeypatch):
    monkeypatch.setattr("lit_attrib.attribution.self_influence.BLOCK", 24 * 10)
    module, squares = trained(Toy(), TRAIN, 1), []
    for x, y in TRAIN.dataset:
        gradients = torch.autograd.grad(F.cross_entropy(module(x), y), list(module.parameters()))
        squares.append(sum(float(gradient.square().sum()) for gradient in gradients))
    np.testing.assert_allclose(self_influence(module, TRAIN, attributor="grad_dot"), squares, rtol=1e-4)


def test_datamodels_and_replay_predict_leaving_one_out():
    loop = make_loop(LINEAR, TRAIN, subsets="leave_one_out", stack="auto")
    truth = ground_truth(loop.run(), LINEAR(), QUERIES)
    scores = attribute("replay", LINEAR(), TRAIN, QUERIES, loop=loop, checks=0)
    found = leave_one_out_correlation(scores, truth)
    np.testing.assert_allclose(found, stats.pearsonr(scores.values, -truth.values[:, 0]).statistic, rtol=1e-5)
    assert found.min() > 0.98 and lds(scores, truth, resamples=0).ceiling == 1
    drawn = make_loop(LINEAR, TRAIN, "drawn", ratio=0.85, paired=True, stack="auto")
    fitted = attribute("datamodels", LINEAR(), TRAIN, QUERIES, loop=drawn, extra_models=60)
    assert leave_one_out_correlation(fitted, truth).min() > 0.9
    with pytest.raises(InputError, match="must lack one sample"):
        leave_one_out_correlation(scores, ground_truth(drawn.run(), LINEAR(), QUERIES))


def test_brittleness_is_the_first_number_of_removals_that_flips():
    loop, (inputs, labels) = make_loop(LINEAR, TRAIN, stack="auto", trainer={"max_epochs": 4}), QUERIES.dataset.tensors
    scores = attribute("replay", LINEAR(), TRAIN, QUERIES, loop=loop, checks=0)
    found = brittleness(scores, LINEAR(), TRAIN, QUERIES, loop, removals=[8, 1])
    query = found.index[found["flips"] == 8][0]
    ranked, module = scores.values[:, query].argsort(descending=True), LINEAR()
    options = {"subsets": [ranked, ranked[1:], ranked[8:]], "paired": True, "trainer": {"max_epochs": 4}}
    bank, seen = make_loop(LINEAR, TRAIN, "own", **options).run(), []
    for subset in range(3):
        module.load_state_dict(bank.state_dict(subset))
        seen.append(float(margins(module(inputs), labels)[query]))
    assert seen[0] == pytest.approx(found["margin"][query], abs=1e-5) and seen[1] > 0 > seen[2]
    assert ((found["flips"] == 0) == (found["margin"] < 0)).all()


@pytest.mark.parametrize("name", ["regression", "language"])
def test_brittleness_is_refused_where_a_margin_below_0_is_no_flip(name):
    case = CASES[name]
    train, loop = case.loader(12), make_loop(case.make_module, case.loader(12))
    with pytest.raises(InputError, match="brittleness needs one class per sample"):
        brittleness(torch.ones(12, 12), case.make_module(), train, train, loop, removals=[1])


def paired_truth(runs):
    """Each sample has an effect in all runs, and one as large in each run alone. A run also moves all its subsets."""
    rng = np.random.default_rng(0)
    common, own = rng.normal(size=(200, 30)), rng.normal(size=(runs, 200, 30))
    subsets = torch.from_numpy(np.stack([rng.permutation(200)[:190] for _ in range(200)]))
    values = np.stack([(common + one)[subsets].sum(axis=1) + 100 * rng.normal(size=30) for one in own], axis=1)
    return common, own, GroundTruth(torch.from_numpy(values), subsets, torch.arange(30), 200, "margin", paired_seed=0)


@pytest.mark.parametrize("followed", [0, 2, 4])
def test_the_ceiling_of_a_paired_bank_is_what_knowing_the_followed_runs_can_reach(followed):
    common, own, truth = paired_truth(4)
    best = torch.from_numpy(common + own[:followed].sum(axis=0) / 4)
    result = lds(Scores(best, details={"paired_seed": 0, "runs": followed}), truth, resamples=0)
    assert result.ceiling == pytest.approx(result.mean, abs=0.02)


def test_a_missing_paired_run_does_not_show_its_seed():
    common, _, truth = paired_truth(4)
    values, missing = truth.values.clone(), tuple(Fit(subset, subset % 4) for subset in range(100))
    for fit in missing:
        values[fit] = torch.nan
    partial_truth = replace(truth, values=values, missing=missing)
    assert lds(common, partial_truth, resamples=0).mean > lds(common, truth, resamples=0).mean - 0.03
