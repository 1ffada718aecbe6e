"""EK-FAC, TracIn, unrolling, the kernel ensemble and auto, against closed forms and against retraining."""

from functools import partial

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import attribute, ground_truth, lds, load_scores
from lit_attrib.attribution import attribute as solving
from lit_attrib.attribution import groups, kernel_ensemble, kronecker, projection, source, unrolled
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernel_ensemble import levelling
from lit_attrib.attribution.layers import Call
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.exceptions import InputError
from lit_attrib.tasks import SingleLabel
from tests.attribution.test_methods import QX, QY, X, Y, agreement, formula, jacobian, linear, weighted
from tests.retrain.test_stack import attention, convolutional, normed, tied, toy
from tests.toys import Toy, loader, make_loop, smooth_net, trained

QUERIES = loader(5, seed=1)


def squared(module, batch, batch_idx):
    return F.mse_loss(module(batch[0]), batch[1])


@pytest.mark.parametrize("method", ["influence", "ekfac"])
def test_ridge_regression_has_a_kronecker_curvature_and_exact_derivatives(method):
    x, qx = (F.pad(inputs.double(), (0, 1), value=1) for inputs in (X, QX))
    y, qy, ridge = F.one_hot(Y).double(), F.one_hot(QY).double(), 0.3

    def fitted(weights):
        return torch.linalg.solve(x.T * weights @ x / 36 + ridge * torch.eye(6), x.T * weights @ y / 36)

    everyone = torch.ones(24, dtype=torch.float64)
    module = toy(linear, training_step=squared, validation_step=squared)().double()
    module.net.weight.data, module.net.bias.data = fitted(everyone)[:5].T.contiguous(), fitted(everyone)[5]
    expected = torch.autograd.functional.jacobian(lambda w: -(qx @ fitted(w) - qy).square().mean(1), everyone).T
    data, queries = DataLoader(TensorDataset(X, y), 7), DataLoader(TensorDataset(QX, qy), 2)
    torch.testing.assert_close(
        attribute(method, module, data, queries, "loss", damping=ridge).values, expected, atol=1e-7, rtol=1e-5
    )


def test_ekfac_of_a_convolution_against_its_definition():
    net = nn.Sequential(
        nn.Unflatten(1, (1, 1, 5)), nn.Conv2d(1, 2, (1, 3), padding=(0, 1)), nn.Tanh(), nn.Flatten(), nn.Linear(10, 1)
    )
    module, labels, query_labels = (
        toy(lambda: net, training_step=squared, validation_step=squared)().double(),
        Y[:, None].double(),
        QY[:, None].double(),
    )
    net[4].requires_grad_(False)

    def by_filter(outputs):
        rows = jacobian(module, outputs)
        return torch.cat([rows[:, :6].view(-1, 2, 3), rows[:, 6:, None]], dim=2).flatten(1)

    hidden = net[:2](X.double())
    at_outputs = torch.autograd.grad(net[2:](hidden).sum(), hidden)[0][:, :, 0].mT.flatten(0, 1)
    patches = F.pad(F.pad(X.double(), (1, 1)).unfold(1, 3, 1).flatten(0, 1), (0, 1), value=1)
    basis = torch.kron(*(torch.linalg.eigh(side.T @ side)[1].contiguous() for side in (at_outputs, patches)))
    diagonal = 2 * (by_filter(net(X.double())[:, 0]) @ basis).square().mean(0)
    train, query = (
        by_filter((net(x.double()) - y).square()[:, 0]) @ basis for x, y in [(X, labels), (QX, query_labels)]
    )
    data, queries = DataLoader(TensorDataset(X, labels), 7), DataLoader(TensorDataset(QX, query_labels), 2)
    scores = attribute("ekfac", module, data, queries, "loss", damping=0.01)
    torch.testing.assert_close(scores.values, train / (diagonal + 0.01) @ query.T / 24)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("make_net", [smooth_net, normed, convolutional, attention, tied])
def test_heavily_damped_ekfac_misses_no_parameter(make_net, monkeypatch, caplog):
    monkeypatch.setattr(kronecker, "_QUERY_NUMBERS", 200)
    module = toy(make_net, training_step=weighted)().double().eval()
    scores = attribute("ekfac", module, loader(24), QUERIES, damping=1e9)
    torch.testing.assert_close(24e9 * scores.values, formula("grad_dot", module, 0), atol=1e-4, rtol=1e-4)
    if make_net in (smooth_net, normed):
        assert ("no Kronecker factors for net.1," in caplog.text) == (make_net is normed)


def test_influence_turns_to_ekfac_rather_than_project(monkeypatch):
    monkeypatch.setattr(projection, "SKETCH_WIDTH", 7)
    module = Toy(make_net=convolutional)
    assert torch.equal(*(attribute(name, module, loader(24), QUERIES).values for name in ("influence", "ekfac")))


def test_a_parameter_without_a_gradient_is_named(caplog):
    module = Toy()
    module.spare = nn.Linear(2, 2)
    attribute("grad_dot", module, loader(24), QUERIES)
    assert "does not depend on spare.weight, spare.bias" in caplog.text


def test_a_layer_whose_first_axis_only_looks_like_the_batch():
    class SequenceFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.each, self.head = nn.Linear(3, 4), nn.Linear(4, 3)

        def forward(self, x):
            return self.head(self.each(x.unfold(1, 3, 1).transpose(0, 1)).tanh().mean(dim=0))

    module = toy(SequenceFirst, training_step=weighted)().double()
    scores = attribute("grad_dot", module, loader(24, batch_size=3), QUERIES)
    torch.testing.assert_close(scores.values, formula("grad_dot", module, 0))


def test_tracin_weighs_each_checkpoint_by_its_rate_and_counts_the_last_once(tmp_path):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.4)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    module = toy(training_step=weighted, configure_optimizers=configure_optimizers)().double()
    saver = ModelCheckpoint(tmp_path / "saved", "{epoch}", save_top_k=-1, save_last=True)
    with pytest.warns(UserWarning, match="val_dataloader"):
        trained(module, loader(24), 3, callbacks=[saver], enable_checkpointing=True, precision="64-true")
    scores, expected = attribute("tracin", module, loader(24), QUERIES, checkpoints=saver.dirpath), 0
    for epoch, rate in enumerate([0.4, 0.2, 0.1]):
        module.load_state_dict(torch.load(tmp_path / f"saved/epoch={epoch}.ckpt", weights_only=True)["state_dict"])
        expected += rate * formula("grad_dot", module, 0)
    torch.testing.assert_close(scores.values, expected)
    with pytest.raises(InputError, match=r"no \.ckpt file.*ModelCheckpoint"):
        attribute("tracin", module, loader(24), QUERIES, checkpoints=tmp_path)


@pytest.mark.parametrize("most_classes", [20, 0], ids=["formed", "by inner products"])
def test_unrolling_approaches_the_derivative_through_gradient_descent(most_classes, monkeypatch):
    """On data that repeats one block, with whole blocks as subsets, every epoch is one full-batch step."""
    monkeypatch.setattr(unrolled, "MOST_CLASSES", most_classes)
    x, y, steps, rate = X[:12].repeat(2, 1), Y[:12].repeat(2), 100, 0.02

    def targets(weights):
        matrix, padded = torch.zeros(6, 3), F.pad(x, (0, 1), value=1)
        for _ in range(steps):
            matrix = matrix - rate * padded.T * weights @ ((padded @ matrix).softmax(1) - F.one_hot(y)) / 24
        return (F.pad(QX, (0, 1), value=1) @ matrix).softmax(1)[range(5), QY].logit()

    expected = torch.autograd.functional.jacobian(targets, torch.ones(24)).T
    make_module, data = partial(Toy, rate, linear), DataLoader(TensorDataset(x, y), 12)
    loop = make_loop(make_module, data, trainer={"max_epochs": steps}, groups=[0] * 12 + [1] * 12)
    errors = [
        (attribute("unrolled", make_module(), data, QUERIES, loop=loop, segments=segments).values - expected).norm()
        / expected.norm()
        for segments in (1, 16)
    ]
    assert errors == sorted(errors, reverse=True) and errors[-1] < 0.04


def test_unrolling_with_few_exact_components_or_one_logit_stays_close(monkeypatch):
    def binary(module, batch, batch_idx):
        return F.binary_cross_entropy_with_logits(module(batch[0])[:, 0], (batch[1] > 0).float())

    for make_module in [
        partial(Toy, make_net=linear),
        toy(partial(nn.Linear, 5, 1), training_step=binary, validation_step=binary),
    ]:
        run = partial(
            attribute, "unrolled", make_module(), loader(), QUERIES, loop=make_loop(make_module, path="{recipe}")
        )
        with monkeypatch.context() as patch:
            exact = run(segments=8).values
            patch.setattr("lit_attrib.attribution.unrolled.EXACT", 3)
            assert agreement(run(segments=8).values, exact) == pytest.approx((1, 1), abs=0.05)
            patch.setattr(unrolled, "MOST_CLASSES", 0)
            assert agreement(run(segments=8).values, exact) == pytest.approx((1, 1), abs=0.05)


def test_the_kernel_ensembles_weights_are_those_of_refitted_regressions():
    """With two classes and one model, a score is the sample's weight in a kernel regression that it has joined."""
    make_module = partial(Toy, make_net=partial(nn.Linear, 5, 2))
    data, queries = DataLoader(TensorDataset(X, Y % 2), 6), DataLoader(TensorDataset(QX, QY % 2), 5)
    loop, module = make_loop(make_module, data), make_module()
    scores = attribute("kernel_ensemble", module, data, queries, loop=loop, extra_models=1)

    module.load_state_dict(loop.extra_models(1).state_dict(0))
    members, sign, query_sign = loop.extra_models(1).subset_indices[0].tolist(), 2 * (Y % 2) - 1, 2 * (QY % 2) - 1
    margins = module(X).diff()[:, 0].detach() * sign
    rows, asked = (F.pad(x, (0, 1), value=1) * s[:, None] for x, s in [(X, sign), (QX, query_sign)])
    noise = 1.3 * torch.sigmoid(-margins.median().relu() / 3) / torch.sigmoid(-margins.relu() / 3)
    surprise = 2.5 * torch.log1p(torch.exp((margins.median() - 1 - margins) / 2.5)) / 2  # one model measures no rise
    noise = noise * rows[members].square().sum(1).mean()
    for sample in range(24):
        fit = [sample, *(member for member in members if member != sample)]
        weights = torch.linalg.solve(rows[fit] @ rows[fit].T + noise[fit].diag(), rows[fit] @ asked.T)
        torch.testing.assert_close(scores.values[sample], surprise[sample] * weights[0], atol=1e-4, rtol=1e-3)


def test_levelling_shares_the_kernel_by_the_root_of_each_layers_size_and_survives_a_dead_layer():
    sizes = [(8, 6), (3, 9), (2, 4)]
    terms = [[torch.randn(40, outputs), 7 * torch.randn(40, inputs)] for outputs, inputs in sizes]
    terms[2] = [torch.zeros_like(factor) for factor in terms[2]]
    levelled = levelling(Gradients(terms), classes=2)(Gradients(terms))
    shares = [torch.einsum("no,ni->noi", *term).square().sum().item() / 40 for term in levelled.terms]
    assert shares == pytest.approx([48**0.5, 27**0.5, 0], rel=1e-4)


@pytest.mark.parametrize(
    ("make_net", "choice", "least"),
    [(linear, "unrolled", 0.9), (smooth_net, "kernel_ensemble", 0.7), (convolutional, "kernel_ensemble", 0.6)],
)
def test_auto_says_why_and_predicts_retraining(make_net, choice, least, capsys, monkeypatch):
    make_module, data = partial(Toy, make_net=make_net), loader(120, batch_size=20, shuffle=True)
    loop = make_loop(make_module, data, num_subsets=24, runs_per_subset=3, stack=72, trainer={"max_epochs": 20})
    truth = ground_truth(loop.run(), make_module(), queries := loader(20, seed=1))
    run = partial(
        attribute, "auto", make_module(), data, queries, loop=loop, extra_models=1 if make_net is linear else 6
    )
    scores = run()
    assert scores.details["method"] == choice and f"auto: {choice}, because" in capsys.readouterr().err
    assert lds(scores, truth, resamples=0).mean > least
    if make_net is smooth_net:  # as with more samples than one regression can take
        monkeypatch.setattr(kernel_ensemble, "_OBSERVED", 40)
        assert agreement(run().values, scores.values)[0] > 0.9


def test_auto_without_a_loop_or_without_sgd():
    assert "needs loop=" in attribute("auto", Toy(), loader(), QUERIES).details["reason"]
    make_module = toy(linear, configure_optimizers=lambda self: torch.optim.Adam(self.parameters()))
    run = partial(
        attribute, trained_module=make_module(), train_data=loader(), queries=QUERIES, loop=make_loop(make_module)
    )
    assert run("auto", extra_models=0).details["method"] == "influence"
    with pytest.raises(InputError, match=r"follows SGD.*Adam\. Use influence"):
        run("unrolled")


def test_scores_in_blocks_equal_those_in_one_piece(tmp_path, monkeypatch):
    run = partial(attribute, "influence", Toy(), loader(24, sampler=range(4, 20)), loader(11, seed=1))
    whole = run()
    monkeypatch.setattr(solving, "BLOCK", 24 * 4)
    blocks = run(path=tmp_path / "blocks.safetensors")
    for values in (blocks.values, load_file(tmp_path / "blocks.safetensors")["scores"]):
        torch.testing.assert_close(values, whole.values)
    details = load_scores(tmp_path / "blocks.safetensors").details
    assert details["method"] == "influence" and details["seconds"] > 0 and details["peak_megabytes"] > 50
    monkeypatch.setattr(solving, "_BYTES", 2**50)
    with pytest.raises(InputError, match=r"24 x 11 scores do not fit in memory\. Pass path="):
        run()


class Tokens(nn.Module):
    """Its first layer sees three places of each sample, which all lie in a plane."""

    def __init__(self, autocast=False):
        super().__init__()
        self.each, self.norm, self.head, self.autocast = nn.Linear(12, 12), nn.LayerNorm(12), nn.Linear(12, 3), autocast
        self.register_buffer("plane", torch.randn(2, 12))

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            hidden = self.each(x.unfold(1, 2, 1)[:, :3] @ self.plane)
            return self.head(self.norm(hidden.to(x)).tanh().mean(dim=1)).to(x)


def test_the_components_of_a_large_layer_keep_the_gradients_that_lie_in_them(monkeypatch):
    monkeypatch.setattr(groups, "LARGE", 100)
    monkeypatch.setattr(source, "_LARGEST_SHARE", 1)
    module = toy(Tokens, training_step=weighted)().double()
    torch.testing.assert_close(
        attribute("grad_dot", module, loader(24), QUERIES).values, formula("grad_dot", module, 0)
    )
    inputs, at_outputs = (torch.randn(20, 5, rank) @ torch.randn(rank, 12) for rank in (2, 3))
    call = Call(module.net.each, inputs, at_outputs)
    short = projection.on_components(call, projection.principal_components([[call]], 1 / 16)[0])
    assert short.shape == (20, 9)
    torch.testing.assert_close(short @ short.T, call.per_sample() @ call.per_sample().T, rtol=1e-3, atol=0.1)


def test_auto_takes_a_large_classifier_alone_for_a_kernel_regression(monkeypatch):
    monkeypatch.setattr(groups, "LARGE", 100)
    monkeypatch.setattr(source, "_LARGEST_SHARE", 1)
    module = toy(Tokens)().double()
    scores = attribute("auto", module, loader(24), QUERIES)
    module.net.norm.requires_grad_(False)
    logits = [module(x.double()) for x in (X, QX)]
    margins, of_queries = (SingleLabel().margin(one, y) for one, y in zip(logits, (Y, QY), strict=True))
    others = logits[0].scatter(1, Y[:, None], -torch.inf).sort(dim=1, descending=True).values[:, :2]
    rows = jacobian(module, torch.cat([margins, others[:, 0] - others[:, 1]]))
    typical = margins.median()
    leads = torch.cat([typical.expand(24), typical + others.logsumexp(dim=1) - others[:, 1]])
    noise = 1.3 * (F.softplus(leads.clamp(min=0) / 3) - F.softplus(typical.clamp(min=0) / 3)).exp()
    kernel = rows @ rows.T + (noise * rows[:24].square().sum(dim=1).mean()).diag()
    weights = torch.linalg.solve(kernel, rows @ jacobian(module, of_queries).T)[:24]
    assert scores.details["method"] == "kernel_ensemble"
    torch.testing.assert_close(scores.values, weights * F.softplus(typical - 1 - margins, beta=0.4)[:, None] / 2)


def test_layers_under_autocast_need_no_backward_pass_for_each_sample():
    found = AttributionProblem(toy(partial(Tokens, autocast=True))(), loader(24), QUERIES).gradients.groups
    assert ([*found.factored], [*found.layered], found.rest) == (["net.head"], ["net.each", "net.norm"], {})
