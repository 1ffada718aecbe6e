"""Each method against its formula, written out with full Jacobians."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import attribute, ground_truth, lds
from lit_attrib.attribution import kernels, projection
from lit_attrib.exceptions import InputError
from tests.retrain.test_stack import attention, convolutional, normed, tied, toy
from tests.toys import Toy, blobs, loader, make_loop, margins, smooth_net, trained

(X, Y), (QX, QY) = blobs(24).tensors, blobs(5, seed=1).tensors
WEIGHT = torch.tensor([1.0, 2.0, 5.0], dtype=torch.float64)
linear = partial(nn.Linear, 5, 3)


def weighted(module, batch, batch_idx):
    return F.cross_entropy(module(batch[0]), batch[1], WEIGHT)


def jacobian(module, outputs):
    parameters = [p for p in module.parameters() if p.requires_grad]
    rows = [torch.autograd.grad(value, parameters, retain_graph=True) for value in outputs.flatten()]
    return torch.stack([torch.cat([g.flatten() for g in row]) for row in rows]).view(*outputs.shape, -1)


def formula(method, module, damping):
    logits, p = module(X.double()), module(X.double()).softmax(1).detach()
    query = jacobian(module, module(QX.double()).softmax(1)[range(5), QY].logit())
    descent = -jacobian(module, F.cross_entropy(logits, Y, WEIGHT, reduction="none"))
    identity = torch.eye(query.shape[1], dtype=torch.float64)
    if method == "grad_dot":
        return descent @ query.T
    if method == "influence":
        j, h = jacobian(module, logits), WEIGHT[Y, None, None] * (torch.diag_embed(p) - p[:, :, None] * p[:, None])
        curvature = torch.einsum("ncp,ncd,ndq->pq", j, h, j) / 24
        return descent @ torch.linalg.solve(curvature + damping * identity, query.T) / 24
    f = jacobian(module, logits.softmax(1)[range(24), Y].logit())
    gram = f.T @ (WEIGHT[Y, None] / WEIGHT[Y].mean() * f)
    solved = torch.linalg.solve(gram + damping * gram.trace() / 24 * identity, query.T)
    return WEIGHT[Y, None] * (1 - p[range(24), Y, None]) * (f @ solved)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("make_net", [linear, smooth_net, normed, convolutional, attention, tied])
@pytest.mark.parametrize("method", ["grad_dot", "influence", "trak"])
def test_against_the_formula(method, make_net):
    module = toy(make_net, training_step=weighted)().double()
    options = {} if method == "grad_dot" else {"damping": 0.03}
    scores = attribute(
        method, module, loader(24, shuffle=True, drop_last=True, batch_size=7), loader(5, seed=1), **options
    )
    torch.testing.assert_close(scores.values, formula(method, module.eval(), 0.03), atol=1e-9, rtol=1e-7)


def agreement(a, b):
    return F.cosine_similarity(a.flatten(), b.flatten(), dim=0).item(), (a.norm() / b.norm()).item()


@pytest.mark.parametrize("method", ["influence", "trak"])
def test_a_sampled_curvature_stays_close(method, monkeypatch):
    module = trained(Toy(make_net=linear), loader(600))
    run = partial(attribute, method, module, loader(600), loader(5, seed=1))
    exact = run().values
    monkeypatch.setattr(kernels, "CURVATURE_ROWS", 300)
    assert agreement(run().values, exact) == pytest.approx((1, 1), abs=0.08)


def test_projected_gradients_stay_close(monkeypatch):
    run = partial(attribute, "grad_dot", Toy(make_net=convolutional), loader(24), loader(5, seed=1))
    exact = run().values
    monkeypatch.setattr(projection, "SKETCH_WIDTH", 100)
    assert not torch.equal(run().values, exact)
    assert agreement(run().values, exact) == pytest.approx((1, 1), abs=0.15)


@pytest.mark.parametrize("target", ["margin", "loss", "log_prob"])
@pytest.mark.parametrize("method", ["grad_dot", "influence", "trak"])
def test_a_copy_of_a_query_helps_and_a_mislabelled_copy_harms(method, target):
    data = DataLoader(TensorDataset(torch.cat([QX[[0, 0]], X]), torch.cat([QY[:1], (QY[:1] + 1) % 3, Y])), 8)
    scores = attribute(method, trained(Toy(), data), data, loader(5, seed=1), target)
    assert scores.values[0, 0] > 0 > scores.values[1, 0] and scores.target == target


def test_influence_predicts_retraining_and_takes_its_damping_from_the_recipe():
    make_module, data, queries = (
        partial(Toy, make_net=linear),
        loader(200, batch_size=25, shuffle=True),
        loader(30, seed=1),
    )
    loop = make_loop(make_module, data, num_subsets=40, runs_per_subset=2, stack=80, trainer={"max_epochs": 25})
    truth, module = ground_truth(loop.run(), make_module(), queries), trained(make_module(), data, 25)
    run = partial(attribute, trained_module=module, train_data=data, queries=queries, loop=loop)
    assert lds(run("influence"), truth).mean > 0.9
    assert abs(lds(run("random"), truth).mean) < 0.15
    torch.testing.assert_close(run("influence").values, run("influence", damping=1 / (0.1 * 4 * 25)).values)


def test_a_users_function_sees_ordered_views_and_its_rows_land_in_the_dataset():
    def mine(problem):
        losses = torch.cat([problem.loss(batch) for batch in problem.train])
        targets = torch.cat([problem.target(batch) for batch in problem.queries])
        assert losses.requires_grad and not problem.module.training and problem.recipe is None
        return losses[:, None] * targets

    module, rows = Toy(), [20, 3, 11]
    expected = torch.zeros(24, 5, dtype=torch.float64)
    expected[rows] = F.cross_entropy(module(X[rows]), Y[rows], reduction="none").detach()[:, None] * margins(
        module(QX), QY
    )
    scores = attribute(mine, module, loader(24, sampler=rows, batch_size=2, drop_last=True), loader(5, seed=1))
    torch.testing.assert_close(scores.values, expected, atol=1e-5, rtol=0)


def test_extra_models_are_not_those_of_the_ground_truth():
    loop, module, seen = make_loop(), Toy(), []

    def mine(problem):
        assert problem.recipe["optimizer.0.lr"] == 0.1
        seen.extend((rows.tolist(), problem.module.net[0].weight.clone()) for rows in problem.subset_models(3))
        assert torch.equal(problem.module.net[0].weight, module.net[0].weight)
        return torch.zeros(64, 5)

    attribute(mine, module, loader(), loader(5), loop=loop)
    assert not any(rows in loop.run().subset_indices.tolist() for rows, _ in seen)
    assert torch.equal(seen[2][1], loop.extra_models(3).state_dict(2)["net.0.weight"])


def test_training_batches_that_only_the_training_step_unpacks():
    def validation_step(self, batch, batch_idx):
        x, y = batch
        return F.cross_entropy(self(x), y)

    module, numbered = toy(validation_step=validation_step)(), DataLoader(TensorDataset(X, Y, torch.arange(24)), 8)
    scores = [attribute("grad_dot", module, data, loader(5)).values for data in (numbered, loader(24))]
    torch.testing.assert_close(*scores)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("influense", {}, "no attributor 'influense'.*influence"),
        ("influence", {"dampening": 1}, "dampening.*Its options: damping"),
        ("influence", {"damping": 0}, "damping must be a number above 0"),
        ("trak", {"extra_models": 2}, "Pass loop="),
        (lambda problem: torch.zeros(5, 24), {}, r"\(5, 24\).*\(24, 5\).*transposed"),
        (lambda problem: None, {}, "must be a tensor"),
        ("missing.pt", {}, "no file .*missing.pt"),
    ],
)
def test_bad_attributors(method, options, message):
    with pytest.raises(InputError, match=message):
        attribute(method, Toy(), loader(24), loader(5), **options)
