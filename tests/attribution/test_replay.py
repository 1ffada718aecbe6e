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

from lit_attrib import attribute, ground_truth, lds
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.retrain.designs import Fit
from lit_attrib.retrain.pairing import DropoutByRow
from lit_attrib.retrain.replay.tape import Tape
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
    """The margins after training with these sample `weights`. Only the seed and the batches are the loop's."""
    assignment = loop.retrainer.paired_design([np.arange(SIZE)], run + 1).assignment(Fit(0, run))
    with seeded(assignment.weights_seed):
        module = make_module().double()
    (optimizer,), schedules = module.configure_optimizers()
    order, (inputs, labels) = loop.retrainer.setup.engine.loader(assignment), TRAIN.dataset.tensors
    together, limit = trainer.get("accumulate_grad_batches", 1), trainer.get("gradient_clip_val")
    for epoch in (order.next_epoch() for _ in range(EPOCHS)):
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
    return margins(module.eval()(QUERIES.dataset.tensors[0].double()), QUERIES.dataset.tensors[1])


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
    for step in 1e-6 * torch.randn(2, SIZE, dtype=torch.float64):
        fit = partial(weighted_fit, loop, make_module, trainer=trainer)
        expected = sum(fit(1 + step, run=run) - fit(1 - step, run=run) for run in range(runs)) / (2 * runs)
        torch.testing.assert_close(step @ scores.double(), expected, rtol=1e-5, atol=1e-12)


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
    "cached backbone and adapter": (partial(Case, ADAM, backbone_and_adapter), MANY, QUERIES, "margin", {}),
    "batch norm": (partial(Case, SGD, normed), MANY, QUERIES, "margin", {}),
    "language model": (LanguageModel, sentences(96, 0), sentences(3, 1), "step_loss", {}),
    "hooks": (Thawing, MANY, QUERIES, "margin", {}),
}


@pytest.mark.parametrize("case", RETRAINED)
def test_it_predicts_real_retrains(case):
    make_module, train, queries, target, options = RETRAINED[case]
    loop = make_loop(make_module, train, ratio=0.97, paired=True, num_subsets=10, stack="auto", **options)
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
