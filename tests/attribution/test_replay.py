"""Replay against finite differences of a training loop that is written out here, and against real retrains."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, StochasticWeightAveraging
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import attribute, blame, ground_truth, lds
from lit_attrib.attribution import replay
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.retrain.designs import Fit
from lit_attrib.retrain.pairing import DropoutByRow
from lit_attrib.retrain.replay.optimizers import Update, reverse_update
from lit_attrib.retrain.replay.tape import Tape
from tests.tasks import modules
from tests.toys import Toy, blobs, loader, make_loop, margins, smooth_net

SIZE, EPOCHS = 22, 3
TRAIN, QUERIES = loader(SIZE, shuffle=True), loader(3, seed=1)
CLASS_WEIGHTS = torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64)


class WeightedNorm(nn.BatchNorm1d):
    """Ordinary batch norm, unless the oracle has given it the weights of its rows."""

    weights = None

    def forward(self, x):
        if self.weights is None or not self.training:
            return super().forward(x)
        total = self.weights.sum()
        mean = self.weights @ x / total
        variance = self.weights @ (x - mean).square() / total
        self.running_mean.lerp_(mean.detach(), 0.1)
        self.running_var.lerp_((variance * total / (total - 1)).detach(), 0.1)
        return (x - mean) / (variance + self.eps).sqrt() * self.weight + self.bias


class Case(Toy):
    def __init__(self, make_optimizer, make_net=smooth_net, loss="mean", schedule=False):
        super().__init__(make_net=make_net)
        self.make_optimizer, self.loss, self.schedule = make_optimizer, loss, schedule

    def training_step(self, batch, batch_idx):
        logits, labels = self(batch[0]), batch[1]
        if self.loss == "focal":  # with a penalty on a matrix that has as many rows as a batch
            losses = F.cross_entropy(logits, labels, reduction="none")
            return (losses * -torch.expm1(-losses)).mean() + 0.01 * self.net[0].weight.square().sum()
        if self.loss == "classes":
            return F.cross_entropy(logits, labels, CLASS_WEIGHTS)
        return F.cross_entropy(logits, labels, reduction=self.loss)

    def weighted_loss(self, inputs, labels, weights):
        losses = F.cross_entropy(self(inputs), labels, reduction="none")
        if self.loss == "focal":
            focal = losses * -torch.expm1(-losses)
            return weights @ focal / weights.sum() + 0.01 * self.net[0].weight.square().sum()
        weights = weights * CLASS_WEIGHTS[labels] if self.loss == "classes" else weights
        return weights @ losses / (1 if self.loss == "sum" else weights.sum())

    def configure_optimizers(self):
        optimizer = self.make_optimizer(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, 12) if self.schedule else None
        return [optimizer], [{"scheduler": schedule, "interval": "step"}] if schedule else []


def weighted_fit(loop, make_module, weights, trainer, run=0):
    """The module after training with these sample `weights`. Only the seed and the batches are the loop's."""
    assignment = loop.retrainer.paired_design([np.arange(SIZE)], run + 1).assignment(Fit(0, run))
    with seeded(assignment.weights_seed):
        module = make_module().double()
    (optimizer,), schedules = module.configure_optimizers()
    order, (inputs, labels) = loop.retrainer.setup.engine.loader(assignment), loop.source.loader.dataset.tensors
    together, limit = trainer.get("accumulate_grad_batches", 1), trainer.get("gradient_clip_val")
    for module.epoch in range(EPOCHS):
        module.on_train_epoch_start()
        epoch = order.next_epoch()
        for number, rows in enumerate(epoch.batches()):
            for layer in module.modules():
                layer.weights = weights[rows]
            with DropoutByRow(epoch.pairing.keys[number, : len(rows)]):
                (module.weighted_loss(inputs[rows].double(), labels[rows], weights[rows]) / together).backward()
            if (number + 1) % together == 0 or number + 1 == len(epoch.members):
                by_value = trainer.get("gradient_clip_algorithm") == "value"
                if limit:
                    (nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_)(module.parameters(), limit)
                optimizer.step()
                optimizer.zero_grad()
                for schedule in schedules:
                    schedule["scheduler"].step()
    return module.eval()


def assert_finite_differences(scores, loop, make_module, targets_of, trainer, runs=1):
    step, expected = 1e-6 * torch.randn(SIZE, dtype=torch.float64), 0
    for run in range(runs):
        up, down = (targets_of(weighted_fit(loop, make_module, 1 + own, trainer, run)) for own in (step, -step))
        expected += (up - down).detach() / (2 * runs)
    torch.testing.assert_close(step @ scores.double(), expected, rtol=1e-5, atol=1e-12)


def query_margins(module):
    return margins(module(QUERIES.dataset.tensors[0].double()), QUERIES.dataset.tensors[1])


class Freezing(Case):
    def on_train_epoch_start(self):
        self.net[0].requires_grad_(getattr(self, "epoch", self.current_epoch) != 1)


def frozen_but_normed():
    """Its statistics move, as in a pretrained backbone that is left in training mode."""
    with seeded(0):
        backbone = nn.Sequential(nn.Linear(5, 64), WeightedNorm(64), nn.Tanh()).requires_grad_(False)
    return nn.Sequential(backbone, nn.Linear(64, 3))


class Adapted(nn.Module):
    """A frozen layer with a low-rank adapter."""

    def __init__(self):
        super().__init__()
        with seeded(0):
            self.base = nn.Linear(64, 3).requires_grad_(False)
        self.down, self.up = nn.Linear(64, 2, bias=False), nn.Linear(2, 3, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(F.dropout(x, 0.1, self.training)))


def backbone_and_adapter():
    with seeded(0):
        backbone = nn.Sequential(nn.Linear(5, 64), nn.Tanh(), nn.Linear(64, 64)).requires_grad_(False)
    return nn.Sequential(backbone, Adapted())


def normed():
    return nn.Sequential(nn.Linear(5, 8, bias=False), WeightedNorm(8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 3))


def convolutional():
    first, second = nn.Conv2d(1, 4, 2, padding=1, stride=(1, 2)), nn.Conv1d(4, 2, 2, stride=2, dilation=2, groups=2)
    layers = first, nn.Tanh(), nn.Flatten(2), second
    return nn.Sequential(nn.Unflatten(1, (1, 1, 5)), *layers, nn.Flatten(), nn.Linear(4, 3))


SGD, ADAM, ADAMW = partial(torch.optim.SGD, lr=0.1), partial(torch.optim.Adam, lr=0.03), torch.optim.AdamW
CASES = {
    "sgd": (partial(Case, partial(SGD, lr=0.02), convolutional, loss="sum"), {}),
    "momentum": (partial(Case, partial(SGD, momentum=0.8, dampening=0.3, weight_decay=0.1), loss="focal"), {}),
    "nesterov": (
        partial(Case, partial(SGD, momentum=0.8, nesterov=True), loss="classes"),
        {"gradient_clip_val": 0.05, "gradient_clip_algorithm": "value"},
    ),
    "adam": (partial(Case, partial(ADAM, weight_decay=0.1, amsgrad=True, betas=(0.8, 0.5))), {}),
    "frozen for an epoch": (partial(Freezing, SGD), {}),
    "frozen batch norm": (partial(Case, SGD, frozen_but_normed), {}),
    "cached backbone and adapter": (partial(Case, ADAM, backbone_and_adapter), {}),
    "everything": (
        partial(Case, partial(ADAMW, weight_decay=0.5), normed, schedule=True),
        {"gradient_clip_val": 0.3, "accumulate_grad_batches": 2},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_are_finite_differences_in_float64(case):
    make_module, trainer = CASES[case]
    loop = make_loop(make_module, TRAIN, trainer={"max_epochs": EPOCHS, "precision": "64-true"} | trainer)
    runs = 2 if case == "sgd" else 1
    scores = attribute("replay", make_module().double(), TRAIN, QUERIES, loop=loop, checks=0, runs=runs).values
    assert_finite_differences(scores, loop, make_module, query_margins, trainer, runs)
    assert ("runs once for each sample" in loop.retrainer.setup.caching) == case.startswith("cached")


def tagged(count, seed):
    """Three positions, of which one has a label on average, so that some batches have as many labels as rows."""
    with seeded(seed):
        inputs, labels = torch.randn(count, 3, 5), torch.randint(8, (count, 3))
        known = torch.rand(count, 3) < (0.33 if count == SIZE else 1)
    return DataLoader(TensorDataset(inputs, labels.where(known, -100)), 8)


def flattened(net, x, labels):
    return F.cross_entropy(net(x.flatten(0, 1)), labels.flatten())


def selected(net, x, labels):
    return F.cross_entropy(net[2](net[:2](x)[labels >= 0]), labels[labels >= 0])


def indexed(net, x, labels):
    places = torch.where(labels >= 0)
    return F.cross_entropy(net(x[places]), labels[places], reduction="none").mean()


def masked(net, x, labels):
    return F.cross_entropy(net(x).mT, labels, reduction="none").sum() / (labels >= 0).sum().clamp(min=1)


def by_class(net, x, labels):
    """There are as many classes as rows."""
    known = (labels >= 0)[..., None]
    return -((net(x).log_softmax(2) * F.one_hot(labels.clamp(min=0), 8) * known).sum((0, 1))).sum() / known.sum()


def with_a_second_mean(net, x, labels):
    return flattened(net, x, labels) + net(x).square().mean()


def packed(net, x, labels):
    pack = partial(nn.utils.rnn.pack_padded_sequence, lengths=[3] * len(x), batch_first=True)
    return F.cross_entropy(net[2](pack(net[:2](x)).data), pack(labels).data)


class Tagger(Case):
    def __init__(self, step):
        super().__init__(SGD, lambda: nn.Sequential(nn.Linear(5, 4), nn.Tanh(), nn.Linear(4, 8)))
        self.step = step

    def training_step(self, batch, batch_idx):
        return self.step(self.net, *batch)

    def validation_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]).mT, batch[1])

    def weighted_loss(self, inputs, labels, weights):
        losses = F.cross_entropy(self(inputs).mT, labels, reduction="none").sum(dim=1)
        second = weights @ self(inputs).square().mean((1, 2)) / weights.sum() if self.step is with_a_second_mean else 0
        return weights @ losses / (weights @ (labels >= 0).double().sum(dim=1)) + second


@pytest.mark.parametrize("step", [flattened, selected, indexed, masked, by_class, with_a_second_mean])
def test_blame_of_tokens_is_finite_differences_however_the_step_takes_their_mean(step):
    train, queries, make_module = tagged(SIZE, 0), tagged(2, 1), partial(Tagger, step)
    loop = make_loop(make_module, train, trainer={"max_epochs": EPOCHS, "precision": "64-true"})
    module, (inputs, labels) = make_module().double(), queries.dataset.tensors
    labels[:, 0] = module(inputs.double())[:, 0].argmax(dim=1)  # a token that is right is no part of the mistake
    found = blame(module, train, queries, loop, attributor="replay", checks=0)
    wrong = module(inputs.double()).argmax(dim=2) != labels

    def of_wrong_tokens(fitted):
        own = margins(fitted(inputs.double()).flatten(0, 1), labels.flatten()).view(2, 3)
        return ((own * wrong).sum(dim=1) / wrong.sum(dim=1))[found.errors["query"].tolist()]

    assert_finite_differences(found.scores.values, loop, make_module, of_wrong_tokens, {})


def test_a_last_layer_on_packed_sequences_is_refused():
    loop = make_loop(partial(Tagger, packed), tagged(SIZE, 0))
    with pytest.raises(InputError, match="cannot be told apart"):
        attribute("replay", Tagger(packed), tagged(SIZE, 0), tagged(2, 1), loop=loop)


class BySGD(modules.Module):
    """Adam's first steps follow the gradient's sign, which is far from linear in one of so few samples."""

    def configure_optimizers(self):
        return SGD(self.parameters())


@pytest.mark.parametrize("name", ["multi-label", "variance", "language", "segmentation", "dice"])
def test_it_agrees_with_real_retrains_in_every_task(name):
    case = modules.CASES[name]
    train, queries = case.loader(48, batch_size=24), case.loader(3, seed=1)
    loop = make_loop(make_module := partial(BySGD, *case.make_module.args), train)
    assert attribute("replay", make_module(), train, queries, "loss", loop, checks=3).details["agreement"] > 0.99


def test_outputs_that_the_step_keeps_do_not_pile_up():
    lengths = []

    class Keeping(Toy):
        def on_train_epoch_start(self):
            self.losses = []

        def training_step(self, batch, batch_idx):
            self.losses.append(loss := super().training_step(batch, batch_idx))
            lengths.append(len(self.losses))
            return loss

    attribute("replay", Keeping(), TRAIN, QUERIES, loop=make_loop(Keeping, TRAIN), checks=0)
    assert max(lengths) == len(TRAIN) + 1


class LanguageModel(Toy):
    def __init__(self):
        super().__init__(make_net=lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True))
        self.embedding, self.head = nn.Embedding(5, 8), nn.Linear(8, 5)

    def training_step(self, batch, batch_idx):
        tokens, mask = batch[0], nn.Transformer.generate_square_subsequent_mask(5)
        logits = self.head(self.net(self.embedding(tokens[:, :-1].clamp(min=0)), mask, is_causal=True))
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=-1)

    validation_step = training_step


def sentences(count, seed):
    generator = torch.Generator().manual_seed(seed)
    tokens, lengths = (
        torch.randint(5, (count, 6), generator=generator),
        torch.randint(2, 7, (count, 1), generator=generator),
    )
    return DataLoader(TensorDataset(tokens.masked_fill(torch.arange(6) >= lengths, -1)), 32, shuffle=count > 9)


class Thawing(Toy):
    """Its hooks change what is trained and what the loss is."""

    def on_train_epoch_start(self):
        self.net[0].requires_grad_(self.current_epoch > 0)
        self.smoothing = 0.2 * self.current_epoch

    def training_step(self, batch, batch_idx):
        self.log("loss", loss := F.cross_entropy(self(batch[0].mul_(2)), batch[1], label_smoothing=self.smoothing))
        return {"loss": loss / (1 + self.global_step)}


MANY = loader(96, batch_size=32, shuffle=True)
RETRAINED = {
    "cached backbone and adapter": (partial(Case, ADAM, backbone_and_adapter), MANY, QUERIES, "margin"),
    "batch norm": (partial(Case, SGD, normed), MANY, QUERIES, "margin"),
    "language model": (LanguageModel, sentences(96, 0), sentences(3, 1), "step_loss"),
    "hooks": (Thawing, MANY, QUERIES, "margin"),
}


@pytest.mark.parametrize("case", RETRAINED)
def test_it_predicts_real_retrains(case):
    make_module, train, queries, target = RETRAINED[case]
    loop = make_loop(make_module, train, ratio=0.97, paired=True, num_subsets=10, stack="auto")
    scores = attribute("replay", make_module(), train, queries, target, loop, checks=2)
    result = lds(scores, ground_truth(loop.run(), make_module(), queries, target), resamples=0)
    assert result.mean > 0.8 and scores.details["agreement"] > 0.9
    assert ("runs once for each sample" in loop.retrainer.setup.caching) == case.startswith("cached")


def test_it_follows_the_best_weights_of_a_fit_that_stops_early():
    flipped = DataLoader(TensorDataset(blobs(8).tensors[0], (blobs(8).tensors[1] + 1) % 3), 8)
    callbacks = [ModelCheckpoint(monitor="val_loss"), EarlyStopping("val_loss", patience=2)]
    best = make_loop(data=TRAIN, weights="best", val_loader=flipped, trainer={"max_epochs": 9, "callbacks": callbacks})
    first_epoch = make_loop(data=TRAIN, path="other", trainer={"max_epochs": 1})
    scores = [attribute("replay", Toy(), TRAIN, QUERIES, loop=loop, checks=0).values for loop in (best, first_epoch)]
    torch.testing.assert_close(*scores)


def test_queries_that_do_not_fit_into_one_pass_get_the_same_scores(monkeypatch):
    scores = partial(attribute, "replay", Toy(), TRAIN, QUERIES, loop=make_loop(data=TRAIN), checks=0)
    together = scores().values
    monkeypatch.setattr("lit_attrib.attribution.replay._ADJOINT_BYTES", 1)
    torch.testing.assert_close(scores().values, together)


def test_checkpoints_and_kept_steps_grow_with_the_root_of_the_steps():
    retrainer = make_loop(data=loader(100, batch_size=1)).retrainer
    assignment = retrainer.paired_design([np.arange(100)], 1).assignment(Fit(0, 0))
    tape = Tape(retrainer.setup.engine, assignment, torch.device("cpu")).record()
    assert len(tape.steps) == 200 and len(tape.checkpoints) + np.diff(sorted(tape.checkpoints)).max() < 2.5 * 200**0.5


class Shrinking(Callback):
    def on_train_epoch_end(self, trainer, module):
        module.net[0].weight.data.mul_(0.5)


@pytest.mark.parametrize(
    ("make_module", "trainer", "reason"),
    [
        (partial(Case, torch.optim.RMSprop), {}, "its optimiser is RMSprop"),
        (Toy, {"callbacks": [Shrinking()]}, "lead to other weights"),
        (Toy, {"callbacks": [StochasticWeightAveraging(0.1, 1)], "max_epochs": 4}, "lead to other weights"),
    ],
)
def test_what_it_cannot_follow_is_refused(make_module, trainer, reason):
    with pytest.raises(InputError, match=reason):
        attribute("replay", make_module(), TRAIN, QUERIES, loop=make_loop(make_module, TRAIN, trainer=trainer))


def test_chaos_gets_a_warning():
    make_module = partial(Toy, 6.0)
    loop = make_loop(make_module, TRAIN, trainer={"max_epochs": 15})
    with pytest.warns(UserWarning, match="agree with real retrains at only"):
        assert attribute("replay", make_module(), TRAIN, QUERIES, loop=loop).details["agreement"] < 0.5


def test_a_smoothed_step_of_adam_is_one_with_a_larger_eps():
    gradient, adjoint = torch.tensor([1e-9, 0.3, -2.0], dtype=torch.float64), torch.randn(3, dtype=torch.float64)
    optimizer = torch.optim.Adam([weight := torch.zeros_like(gradient)], 0.1)
    weight.grad = gradient
    optimizer.step()
    update = Update(0 * weight, gradient, optimizer.state[weight], optimizer.param_groups[0], True)
    found = reverse_update(torch.optim.Adam, update, adjoint[None].clone(), {}, smoothed=True)
    eps = 1e-8 + 0.3 * gradient.square().mean().sqrt()
    torch.testing.assert_close(found[0], torch.func.grad(lambda g: adjoint @ (-0.1 * g / (g.abs() + eps)))(gradient))


@pytest.mark.filterwarnings("ignore:The replayed scores agree")
@pytest.mark.parametrize("spoiled", [False, True])
def test_the_derivative_that_agrees_better_with_retraining_is_kept(spoiled, monkeypatch):
    make_module, of_run = partial(Case, partial(torch.optim.Adam, lr=0.02)), replay._of_run

    def turned_round(*arguments, smoothed=False, **options):
        scores, targets = of_run(*arguments, smoothed=smoothed, **options)
        return -scores if smoothed == spoiled else scores, targets

    monkeypatch.setattr(replay, "TRUSTED", 2)
    monkeypatch.setattr(replay, "_of_run", turned_round)
    details = attribute("replay", make_module(), TRAIN, QUERIES, loop=make_loop(make_module, TRAIN), checks=3).details
    assert details["smoothed"] != spoiled and details["agreement"] > 0.5
