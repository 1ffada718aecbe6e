"""Modules and loaders as people write them."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from lit_attrib import attribute
from lit_attrib.exceptions import InputError
from tests.attribution.test_methods import X, Y, agreement, linear
from tests.retrain.test_stack import toy
from tests.toys import Toy, loader, make_loop

QUERIES = loader(5, seed=1)


@pytest.mark.parametrize("method", ["influence", "ekfac"])
def test_a_sample_drawn_three_times_as_often_counts_as_three_copies(method):
    module, rows = Toy(make_net=linear).double(), [0, 0, *range(24)]
    copies = attribute(method, module, DataLoader(TensorDataset(X[rows], Y[rows]), 8), QUERIES).values
    expected = torch.zeros(24, 5, dtype=torch.float64).index_add_(0, torch.tensor(rows), copies)
    for sampler in (rows, WeightedRandomSampler([3.0] + [1.0] * 23, 24)):
        scores = attribute(method, module, loader(24, sampler=sampler), QUERIES).values
        assert agreement(scores, expected) == pytest.approx((1, 1), abs=1e-9 if method == "influence" else 0.05)


def test_a_networks_head_is_not_taken_for_a_linear_model():
    scores = attribute("auto", Toy(), loader(), QUERIES, loop=make_loop(), parameters="net.2", extra_models=2)
    assert scores.details["method"] == "kernel_ensemble"


def test_the_loops_data_must_be_the_attributed_data_and_given_subsets_set_the_size():
    loop = make_loop(subsets=[range(10), range(20, 34)])
    assert loop.extra_models(1).subset_indices.shape == (1, 12)
    with pytest.raises(InputError, match="dataset of 64 samples, not 24"):
        attribute("trak", Toy(), loader(24), QUERIES, loop=loop)


def test_a_bare_squeeze_survives_a_batch_of_one():
    def step(self, batch, batch_idx):
        return F.binary_cross_entropy_with_logits(self(batch[0]).squeeze(), (batch[1] > 0).float())

    module = toy(partial(nn.Linear, 5, 1), training_step=step, validation_step=step)()
    scores = [attribute("grad_dot", module, loader(24), loader(5, seed=1, batch_size=size)).values for size in (4, 5)]
    torch.testing.assert_close(*scores)


class Words(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.table, self.norm, self.head = nn.Embedding(4, 6, sparse=sparse), nn.LayerNorm(6), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.norm(self.table((x > 0).long() + 2 * (x > 1).long()).cumsum(dim=1)[:, 2]))


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit")
@pytest.mark.parametrize("variant", ["sparse", "bfloat16", "scripted"])
def test_variants_of_a_module_get_its_scores(variant):
    plain, other = (Toy(make_net=partial(Words, sparse)) for sparse in (False, variant == "sparse"))
    other.load_state_dict(plain.state_dict())
    if variant == "scripted":
        other.net.head = torch.jit.script(other.net.head)
    modules = plain, other.bfloat16() if variant == "bfloat16" else other
    scores = [attribute("grad_dot", module, loader(24), QUERIES).values for module in modules]
    assert agreement(*scores) == pytest.approx((1, 1), abs=0.03)
