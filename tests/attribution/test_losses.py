"""Every method follows the training step's own loss, sample by sample."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler

from lit_attrib import attribute, audit, blame, ground_truth, lds
from lit_attrib.exceptions import InputError
from tests.attribution.test_methods import jacobian
from tests.retrain.test_stack import tied, toy
from tests.toys import Toy, blobs, loader, make_loop, smooth_net, trained

(X, Y), (QX, QY) = ((x.double(), y) for x, y in (blobs(23).tensors, blobs(5, seed=1).tensors))
W = (torch.arange(23) % 4).double()  # a weight for each sample, some of them 0
CLASS_WEIGHTS = torch.tensor([1.0, 0.0, 5.0]).double()
QUERIES = DataLoader(TensorDataset(QX, QY), 4)
ce = partial(F.cross_entropy, reduction="none")


def data(batch_size=8, order=slice(None), labels=Y):
    return DataLoader(TensorDataset(X[order], labels[order], W[order]), batch_size)


def focal(z, y):
    return (1 - z.softmax(1)[range(len(y)), y]) ** 2 * ce(z, y)


def hinge(z, y):
    return F.multi_margin_loss(z, y, reduction="none")


# The step's loss of a batch, and the samples' own losses, which add up to it but for one factor.
LOSSES = {
    "sum": (lambda z, y, w: F.cross_entropy(z, y, reduction="sum"), lambda z, y, w: ce(z, y)),
    "scaled": (lambda z, y, w: 10 * F.cross_entropy(z, y), lambda z, y, w: 10 * ce(z, y)),
    "class weights": (lambda z, y, w: F.cross_entropy(z, y, CLASS_WEIGHTS), lambda z, y, w: ce(z, y, CLASS_WEIGHTS)),
    "focal": (lambda z, y, w: focal(z, y).mean(), lambda z, y, w: focal(z, y)),
    "summed focal": (lambda z, y, w: focal(z, y).sum(), lambda z, y, w: focal(z, y)),
    "hinge": (lambda z, y, w: hinge(z, y).mean(), lambda z, y, w: hinge(z, y)),
    "sample weights": (lambda z, y, w: (w * ce(z, y)).mean(), lambda z, y, w: w * ce(z, y)),
    "normalised weights": (lambda z, y, w: (w * ce(z, y)).sum() / w.sum(), lambda z, y, w: w * ce(z, y) / W.mean()),
    "by hand": (lambda z, y, w: -z.log_softmax(1)[range(len(y)), y].mean(), lambda z, y, w: ce(z, y)),
    "log-softmax": (
        lambda z, y, w: (w * F.nll_loss(z.log_softmax(1), y, reduction="none")).mean(),
        lambda z, y, w: w * ce(z, y),
    ),
    "softmax twice": (lambda z, y, w: F.cross_entropy(z.softmax(1), y), lambda z, y, w: ce(z.softmax(1), y)),
    "soft labels": (
        lambda z, y, w: F.cross_entropy(z, 0.1 + 0.7 * F.one_hot(y, 3).double(), CLASS_WEIGHTS),
        lambda z, y, w: ce(z, 0.1 + 0.7 * F.one_hot(y, 3).double(), CLASS_WEIGHTS),
    ),
    "ignored class": (lambda z, y, w: F.cross_entropy(z, y, ignore_index=1), lambda z, y, w: ce(z, y, ignore_index=1)),
    "masked": (lambda z, y, w: F.cross_entropy(z[w > 0], y[w > 0]), lambda z, y, w: (w > 0) * ce(z, y)),
    "brier": (
        lambda z, y, w: F.mse_loss(z.softmax(1), F.one_hot(y, 3).double()),
        lambda z, y, w: (z.softmax(1) - F.one_hot(y, 3)).square().mean(1),
    ),
}


def with_step(loss, make_net=smooth_net, **methods):
    return toy(make_net, training_step=lambda self, batch, _: loss(self(batch[0]), *batch[1:]), **methods)().double()


def query_gradients(module):
    return jacobian(module, module(QX).softmax(1)[range(5), QY].logit())


def grad_dot_of(module, losses):
    return -jacobian(module, losses) @ query_gradients(module).T


close = partial(torch.testing.assert_close, atol=1e-8, rtol=1e-6)


@pytest.mark.parametrize("make_net", [smooth_net, tied])
@pytest.mark.parametrize("kind", LOSSES)
def test_grad_dot_is_one_autograd_pass_per_sample_at_any_batch_size_and_order(kind, make_net):
    of_batch, of_samples = LOSSES[kind]
    module, order = with_step(of_batch, make_net), torch.randperm(23)
    expected = grad_dot_of(module, of_samples(module(X), Y, W))
    close(attribute("grad_dot", module, data(11), QUERIES).values, expected)
    close(attribute("grad_dot", module, data(7, order), QUERIES).values, expected[order])


@pytest.mark.parametrize("kind", LOSSES)
def test_influence_takes_the_losss_own_curvature(kind):
    of_batch, of_samples = LOSSES[kind]
    module = with_step(of_batch)
    logits = module(X)
    if kind == "hinge":  # it has no second derivative
        (slopes,) = torch.autograd.grad(of_samples(logits, Y, W).sum(), logits, retain_graph=True)
        hessians = slopes[:, :, None] * slopes[:, None]
    else:
        hessians = torch.autograd.functional.hessian(lambda z: of_samples(z, Y, W).sum(), logits.detach())
        hessians = hessians[range(23), :, range(23)]
    values, vectors = torch.linalg.eigh(hessians)
    j = jacobian(module, logits)
    curvature = torch.einsum("ncp,nck,nk,ndk,ndq->pq", j, vectors, values.clamp(min=0), vectors, j) / 23
    solved = torch.linalg.solve(curvature + 0.05 * torch.eye(len(curvature)), query_gradients(module).T)
    expected = -jacobian(module, of_samples(logits, Y, W)) @ solved / 23
    close(attribute("influence", module, data(), QUERIES, damping=0.05).values, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["class weights", "normalised weights", "focal"])
def test_an_attributor_of_ones_own_gets_each_samples_loss_and_gradient(kind):
    of_batch, of_samples = LOSSES[kind]
    module = with_step(of_batch)

    def mine(problem):
        losses = torch.cat([problem.loss(batch) for batch in list(problem.train)])
        close(losses, of_samples(module(X), Y, W))
        return grad_dot_of(problem.module, losses)

    close(attribute(mine, module, data(), QUERIES).values, grad_dot_of(module, of_samples(module(X), Y, W)))


class TwoHeads(Toy):
    """Its second head exists only for training, and it logs through its optimiser, which it steps by hand."""

    def __init__(self):
        super().__init__()
        self.aside, self.automatic_optimization = nn.Linear(8, 2), False

    def losses(self, x, y):
        features = self.net[:2](x)
        return ce(self.net[2](features), y) + 0.3 * ce(self.aside(features), y % 2) + 0.1 * features.square().mean(1)

    def training_step(self, batch, batch_idx):
        self.log("lr", self.optimizers().param_groups[0]["lr"])
        self.manual_backward(self.losses(*batch[:2]).mean())
        self.optimizers().step()


def test_auxiliary_losses_under_manual_optimisation():
    module = TwoHeads().double()
    losses, queries = module.losses(X, Y), module(QX).softmax(1)[range(5), QY].logit()
    expected = -jacobian(module.net, losses) @ jacobian(module.net, queries).T
    close(attribute("grad_dot", module, data(), QUERIES).values, expected)
    assert attribute("ekfac", module, data(), QUERIES).values.isfinite().all()


def mixup(self, batch, batch_idx, loss=F.cross_entropy):
    (x, y, _), share, others = batch, np.random.beta(1, 1), torch.randperm(len(batch[0]))
    logits = self(share * x + (1 - share) * x[others])
    return share * loss(logits, y) + (1 - share) * loss(logits, y[others])


@pytest.mark.parametrize(
    ("loss", "of_samples"),
    [
        (partial(F.cross_entropy, label_smoothing=0.2), partial(ce, label_smoothing=0.2)),
        (lambda z, y: hinge(z, y).mean(), hinge),
        (lambda z, y: focal(z, y).mean(), focal),
    ],
)
def test_a_step_that_mixes_samples_is_scored_on_unmixed_ones(loss, of_samples):
    module = toy(training_step=lambda self, batch, batch_idx: mixup(self, batch, batch_idx, loss))().double()
    scores = attribute("grad_dot", module, data(), QUERIES)
    close(scores.values, grad_dot_of(module, of_samples(module(X), Y)))
    assert "not mixed" in scores.details["loss"]


def test_a_loss_that_cannot_be_read_is_refused_and_can_be_given():
    module = with_step(lambda z, y, w: focal(z + torch.randn_like(z), y).mean())
    with pytest.raises(InputError, match=r"draws random numbers.*loss="):
        attribute("grad_dot", module, data(), QUERIES)
    close(attribute("grad_dot", module, data(), QUERIES, loss=focal).values, grad_dot_of(module, focal(module(X), Y)))
    assert attribute("random", module, data(), QUERIES).values.shape == (23, 5)


def test_the_loss_is_that_of_the_last_epoch_and_of_training_mode():
    def training_step(self, batch, batch_idx):
        smoothing = 0.1 * self.current_epoch if self.training else 0
        return F.cross_entropy(self(batch[0]), batch[1], label_smoothing=smoothing)

    module = trained(toy(training_step=training_step)(), data(), 3, precision="64-true")
    close(
        attribute("grad_dot", module, data(), QUERIES).values,
        grad_dot_of(module, ce(module(X), Y, label_smoothing=0.2)),
    )


def test_a_penalty_on_the_weights_belongs_to_no_sample_and_acts_as_weight_decay():
    def training_step(self, batch, batch_idx):
        return Toy.training_step(self, batch, batch_idx) + 0.05 * sum(p.square().sum() for p in self.parameters())

    decayed = toy(configure_optimizers=lambda self: torch.optim.SGD(self.parameters(), 0.1, weight_decay=0.1))
    makers, state = [toy(training_step=training_step), decayed], Toy().state_dict()
    scores = []
    for number, make_module in enumerate(makers):
        (module := make_module()).load_state_dict(state)
        loop = make_loop(make_module, path=str(number))
        scores.append(attribute("influence", module, loader(), loader(5, seed=1), loop=loop, extra_models=0).values)
    torch.testing.assert_close(*scores, atol=1e-5, rtol=1e-3)


def test_a_step_that_keeps_a_running_buffer_scores_each_sample_alike():
    class Centred(Toy):
        def __init__(self):
            super().__init__()
            self.register_buffer("prior", torch.zeros(3))

        def training_step(self, batch, batch_idx):
            loss = F.cross_entropy(self(batch[0]) + self.prior, batch[1])
            self.prior = self.prior + batch[1].bincount(minlength=3)
            return loss

    module = Centred().double()
    close(attribute("grad_dot", module, data(), QUERIES).values, grad_dot_of(module, ce(module(X), Y)))


def test_a_loss_that_compares_samples_is_recorded_as_such():
    module = with_step(lambda z, y, w: F.cross_entropy(z @ z.T, torch.arange(len(z))) + F.cross_entropy(z, y))
    with pytest.warns(UserWarning, match="compares the samples"):
        scores = attribute("grad_dot", module, data(), QUERIES)
    assert "compares the samples" in scores.details["caveats"][0]
    first = 8 * module.training_step(next(iter(data())), 0)
    close(scores.values[:8].sum(dim=0), grad_dot_of(module, first[None])[0])
    assert len(scores.values[:8, 0].unique()) == 8


@pytest.mark.parametrize("method", ["auto", "kernel_ensemble", "unrolled", "influence", "ekfac", "trak", "grad_dot"])
@pytest.mark.parametrize("how", ["class weight", "ignored label", "by hand", "sampler"])
def test_no_method_credits_a_sample_that_no_gradient_sees(method, how):
    x, y = blobs(48).tensors
    unseen = y == 1
    losses = {
        "class weight": lambda z, y: F.cross_entropy(z, y, CLASS_WEIGHTS.float()),
        "by hand": lambda z, y: (ce(z, y) * (y != 1)).mean(),
    }
    make_module = toy(training_step=lambda self, batch, _: losses.get(how, F.cross_entropy)(self(batch[0]), batch[1]))
    sampler = WeightedRandomSampler(~unseen * (1.0 + y), 48) if how == "sampler" else None
    train = DataLoader(
        TensorDataset(x, y.masked_fill(unseen, -100) if how == "ignored label" else y), 12, sampler=sampler
    )
    options = {} if method == "grad_dot" else {"extra_models": 2}
    scores = attribute(
        method, make_module(), train, loader(5, seed=1), loop=make_loop(make_module, train), **options
    ).values
    assert not scores[unseen].any() and scores[~unseen].any(dim=1).all() and scores.isfinite().all()


def test_under_class_weights_auto_predicts_retraining_as_well_as_influence():
    weighted = toy(
        training_step=lambda self, batch, _: F.cross_entropy(self(batch[0]), batch[1], torch.tensor([1.0, 0.1, 5]))
    )
    train, queries = loader(120, batch_size=30, shuffle=True), loader(20, seed=1)
    loop = make_loop(weighted, train, num_subsets=40, runs_per_subset=4, stack=160, trainer={"max_epochs": 15})
    truth, module = ground_truth(loop.run(), weighted(), queries), trained(weighted(), train, 15)
    auto, influence = (
        lds(attribute(m, module, train, queries, loop=loop), truth, resamples=0) for m in ("auto", "influence")
    )
    assert auto.mean >= influence.mean > 0.5


def test_step_loss_is_the_training_steps_loss_on_each_query():
    make_module = toy(training_step=lambda self, batch, _: focal(self(batch[0]), batch[1]).mean())
    bank, module = make_loop(make_module).run(), make_module()
    module.load_state_dict(bank.state_dict(1))
    truth = ground_truth(bank, make_module(), loader(5, seed=1), "step_loss")
    close(truth.values[1, 0].float(), -focal(module(QX.float()), QY).detach(), atol=1e-6)
    module.double()
    expected = jacobian(module, focal(module(X), Y)) @ jacobian(module, focal(module(QX), QY)).T
    close(attribute("grad_dot", module, data(), QUERIES, "step_loss").values, expected)


def test_a_query_without_a_label_is_undefined_and_is_no_mistake():
    queries = DataLoader(TensorDataset(QX.float(), torch.tensor([-1, *QY[1:]])), 4)
    loop, module = make_loop(), Toy()
    truth = ground_truth(loop.run(), module, queries)
    assert truth.values[..., 0].isnan().all() and truth.values[..., 1:].isfinite().all()
    assert lds(attribute("grad_dot", module, loader(), queries), truth, resamples=0).undefined == 1
    assert 0 not in blame(module, loader(), queries, attributor="grad_dot").errors["query"].tolist()
    assert audit(loop.run(), module, loader(), queries).queries.set_index("index")["verdict"][0] == "no label"


class Routed(Toy):
    def __init__(self):
        super().__init__()
        self.expert = nn.Linear(5, 3)

    def forward(self, x):
        chosen = x[:, 4] > 1
        return self.net(x).index_add(0, chosen.nonzero()[:, 0], self.expert(x[chosen])) if chosen.any() else self.net(x)


def test_a_branch_that_few_samples_take_counts_wherever_they_stand():
    module, order = Routed().double(), X[:, 4].argsort().roll(8)
    queries = DataLoader(TensorDataset(X, Y), 6)
    gradients = [jacobian(module, values) for values in (ce(module(X), Y), module(X).softmax(1)[range(23), Y].logit())]
    close(attribute("grad_dot", module, data(4, order), queries).values, (-gradients[0] @ gradients[1].T)[order])


def detaching(self, batch, batch_idx):
    logits = self(batch[0])
    self.seen = logits.cpu().numpy()
    return {"logits": logits.detach().cpu(), "labels": batch[1]}


@pytest.mark.parametrize(
    "step", [torch.no_grad()(Toy.validation_step), torch.inference_mode()(Toy.validation_step), detaching]
)
def test_a_validation_step_may_switch_gradients_off(step):
    module = toy(validation_step=step)().double()
    close(attribute("grad_dot", module, data(), QUERIES).values, grad_dot_of(module, ce(module(X), Y)))


@pytest.mark.parametrize("how", ["no_grad in training only", "outside the optimiser"])
def test_what_training_does_not_change_is_left_out(how):
    def training_step(self, batch, batch_idx):
        with torch.set_grad_enabled(how != "no_grad in training only"):
            features = self.net[:2](batch[0])
        return F.cross_entropy(self.net[2](features), batch[1])

    head_only = {"configure_optimizers": lambda self: torch.optim.SGD(self.net[2].parameters(), 0.1)}
    module = toy(training_step=training_step, **head_only if how == "outside the optimiser" else {})().double()
    for method in ("grad_dot", "trak"):
        close(*(attribute(method, module, data(), QUERIES, **own).values for own in ({}, {"parameters": "net.2"})))


@pytest.mark.parametrize(("samples", "queries"), [(17, 4), (9, 1)])
def test_no_batch_of_one_is_made_for_a_module_that_squeezes(samples, queries):
    class Squeezing(Toy):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return self.scale * self.net(x).squeeze().log_softmax(dim=1)

    module = Squeezing().double()
    scores = attribute(
        "grad_dot", module, data(32, slice(samples)), DataLoader(TensorDataset(QX[:queries], QY[:queries]), 8)
    )
    close(scores.values, grad_dot_of(module, ce(module(X), Y))[:samples, :queries])


@pytest.mark.parametrize("method", ["grad_dot", "influence", "ekfac", "trak"])
def test_a_sample_with_a_nan_is_named(method):
    x = X.clone()
    x[4, 1] = torch.nan
    with pytest.raises(InputError, match="NaN for the training sample at index 4"):
        attribute(method, Toy().double(), DataLoader(TensorDataset(x, Y), 8), QUERIES)


def test_many_dead_features_leave_the_scores_finite():
    x = torch.rand(60, 1024) * (torch.rand(1024) < 0.5)
    train = DataLoader(TensorDataset(x, torch.arange(60) % 2), 20)
    wide = partial(Toy, make_net=lambda: nn.Sequential(nn.Linear(1024, 8), nn.ReLU(), nn.Linear(8, 2)))
    assert attribute("auto", wide(), train, train, loop=make_loop(wide, train), extra_models=2).values.isfinite().all()


def test_a_layer_that_mixes_its_batch_at_test_time_is_recorded():
    make_module = toy(lambda: nn.Sequential(nn.BatchNorm1d(5, track_running_stats=False), smooth_net()))
    with pytest.warns(UserWarning, match="depend on the rest of their batch"):
        scores = attribute("grad_dot", make_module(), loader(), loader(6))
        truth = ground_truth(make_loop(make_module).run(), make_module(), loader(6))
    assert scores.details["caveats"] and truth.caveats and "batch" in lds(scores, truth, resamples=0).reasons["caveats"]


class Noisy(Dataset):
    def __init__(self, source):
        self.x, self.y = blobs().tensors
        self.source, self.rng = source, np.random.default_rng()

    def __len__(self):
        return 64

    def __getitem__(self, index):
        draws = {"own": self.rng.normal, "global": np.random.normal, "entropy": np.random.default_rng().normal}
        return self.x[index] + draws[self.source](), self.y[index]


@pytest.mark.parametrize("source", ["own", "global"])
def test_an_augmented_loader_is_read_with_one_draw_for_each_sample(source):
    module, dataset = Toy(), Noisy(source)
    state = dataset.rng.bit_generator.state
    first, second = (attribute("influence", module, DataLoader(dataset, size), loader(5)) for size in (16, 5))
    torch.testing.assert_close(first.values, second.values)
    assert "one fixed draw" in first.details["augmented"] and dataset.rng.bit_generator.state == state


def test_augmentation_that_cannot_be_seeded_is_recorded():
    with pytest.warns(UserWarning, match="differ at each reading"):
        assert attribute("grad_dot", Toy(), DataLoader(Noisy("entropy"), 16), loader(5)).details["caveats"]


def test_the_unaugmented_samples_may_stand_for_a_loops_data():
    module, loop = Toy(), make_loop(data=DataLoader(Noisy("own"), 8, shuffle=True))
    scores = attribute("grad_dot", module, loader(), loader(5), loop=loop)
    torch.testing.assert_close(scores.values, attribute("grad_dot", module, loader(), loader(5)).values)
    assert lds(scores, ground_truth(loop.run(), module, loader(5)), resamples=0).undefined == 0
    with pytest.raises(InputError, match="not that of the bank"):
        attribute("grad_dot", module, loader(seed=3), loader(5), loop=loop)
