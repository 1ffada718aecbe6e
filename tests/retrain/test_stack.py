"""A stacked model is its plain twin, or the loop says why it did not stack."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback
from scipy import stats
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader, default_collate
from torchmetrics import MeanMetric, MeanSquaredError, MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from lit_attrib.retrain.engines.stack.kernels import lower_convolutions, separate_dropout
from lit_attrib.retrain.job import WorkerSlot
from tests.toys import Blobs, Toy, assert_same_bank, blobs, loader, make_loop, smooth_net, states


def toy(make_net=smooth_net, **methods):
    return partial(type("Users", (Toy,), methods), make_net=make_net)


def optimised_by(kind, **options):
    return toy(configure_optimizers=lambda self: kind(self.parameters(), **options))


def scheduled(interval, make_schedule):
    def configure_optimizers(self):
        optimizer = optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        return [optimizer], [{"scheduler": make_schedule(self, optimizer), "interval": interval}]

    return toy(configure_optimizers=configure_optimizers)


def with_loss(loss, **options):
    return toy(training_step=lambda self, batch, batch_idx: loss(self, self(batch[0]), batch[1]), **options)


def normed():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 3))


def convolutional():
    image = [nn.Linear(5, 50), nn.Unflatten(1, (2, 5, 5))]
    return nn.Sequential(
        *image,
        nn.Conv2d(2, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.Conv2d(4, 3, 2),
        nn.Flatten(),
        nn.Linear(12, 3),
    )


def attention():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Linear(5, 8), nn.Unflatten(1, (2, 4)), layer, nn.Flatten(), nn.Linear(8, 3))


def tied():
    net = nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 3))
    net[2].weight = net[0].weight
    net[3].bias.requires_grad_(False)
    return net


def groups_by_shape(self):
    matrices, vectors = ([p for p in self.parameters() if p.ndim == ndim] for ndim in (2, 1))
    return optim.AdamW([{"params": matrices, "weight_decay": 0.5}, {"params": vectors, "weight_decay": 0}], lr=0.01)


def freeze_later(self):
    self.net[0].requires_grad_(self.current_epoch < 3)
    self.optimizers().param_groups[0]["lr"] *= 0.9


class Template(Toy):
    def __init__(self):
        super().__init__(make_net=normed)
        self.mean_loss, self.accuracy = MeanMetric(), MulticlassAccuracy(3)
        self.more = MetricCollection({"f1": MulticlassF1Score(3)})

    def training_step(self, batch, batch_idx):
        logits = self(batch[0])
        loss = F.cross_entropy(logits, batch[1], label_smoothing=0.1)
        self.mean_loss(loss)
        self.accuracy.update(logits.argmax(1), batch[1])
        self.log("loss", self.mean_loss, on_epoch=True, prog_bar=True)
        self.log_dict(self.more(logits, batch[1]))
        return {"loss": loss, "logits": logits}

    def on_train_epoch_end(self):
        self.log("percent", 100 * self.accuracy.compute())
        self.accuracy.reset()


class Normalising(Blobs):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] - batch[0].mean(dim=0), batch[1]


def named_batches(rows):
    x, y = default_collate(rows)
    return {"names": [f"{value}.png" for value in y], 0: x, 1: y}


STACKABLE = {
    "sgd": {"make_module": optimised_by(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=True)},
    "adam": {"make_module": optimised_by(optim.Adam, lr=0.01, weight_decay=0.01, amsgrad=True)},
    "fused adam": {"make_module": optimised_by(optim.Adam, lr=0.01, fused=True)},
    "rmsprop": {"make_module": optimised_by(optim.RMSprop, lr=0.01)},
    "adamw, groups by shape, batch norm": {"make_module": toy(normed, configure_optimizers=groups_by_shape)},
    "epoch schedule": {"make_module": scheduled("epoch", lambda _, o: optim.lr_scheduler.StepLR(o, 2))},
    "step schedule": {
        "make_module": scheduled(
            "step", lambda m, o: optim.lr_scheduler.OneCycleLR(o, 0.3, m.trainer.estimated_stepping_batches)
        )
    },
    "convolutions": {"make_module": toy(convolutional)},
    "attention": {"make_module": toy(attention)},
    "tied and frozen weights": {"make_module": toy(tied)},
    "logging and metrics": {"make_module": Template},
    "class weights": {"make_module": with_loss(lambda m, z, y: F.cross_entropy(z, y, z.new_tensor([1, 2, 5])))},
    "loss by epoch": {"make_module": with_loss(lambda m, z, y: F.cross_entropy(z, y) * (1 + (m.current_epoch > 2)))},
    "penalty": {
        "make_module": with_loss(lambda m, z, y: F.cross_entropy(z, y) + sum(p.norm() for p in m.parameters()) / 9)
    },
    "hook by epoch": {"make_module": toy(on_train_epoch_start=freeze_later)},
    "clipping by norm": {"trainer": {"gradient_clip_val": 0.3}},
    "clipping beside weights that no optimiser has": {
        "make_module": toy(configure_optimizers=lambda self: optim.SGD(self.net[2].parameters(), lr=0.1)),
        "trainer": {"gradient_clip_val": 0.3},
    },
    "padded embedding": {
        "make_module": toy(
            partial(nn.Embedding, 9, 3, padding_idx=0), forward=lambda m, x: m.net(x.abs().long()).sum(1)
        )
    },
    "clipping by value": {"trainer": {"gradient_clip_val": 0.05, "gradient_clip_algorithm": "value"}},
    "accumulation": {"trainer": {"accumulate_grad_batches": 3}},
    "max_steps": {"trainer": {"max_steps": 7}},
    "transfer hook": {"data": Normalising()},
    "dict batches with names": {"data": loader(shuffle=True, collate_fn=named_batches)},
    "short last batch": {"data": loader(70, shuffle=True)},
}


def both_ways(trainer=None, size=3, **options):
    """20 steps in float64."""
    trainer = {"max_epochs": 5, "precision": "64-true"} | (trainer or {})
    return (make_loop(path=f"bank{stack}", trainer=trainer, stack=stack, **options).run() for stack in (size, 1))


@pytest.mark.parametrize("case", STACKABLE)
def test_a_stacked_model_equals_its_plain_twin(case, caplog):
    stacked, plain = both_ways(**STACKABLE[case])
    assert [stacked.history(*fit).stack for fit in stacked.fits] == [3, 3, 3], caplog.text
    assert_same_bank(stacked, plain, tolerance=1e-8)
    assert stacked.history(2).losses == pytest.approx(plain.history(2).losses, abs=1e-8)


@pytest.mark.parametrize("make_module", [Toy, toy(normed, configure_optimizers=groups_by_shape)])
def test_float32_passes_the_check(make_module):
    assert make_loop(make_module, stack=3).run().stack == 3


def test_a_smooth_network_agrees_to_rounding_over_many_epochs():
    assert_same_bank(*both_ways(trainer={"precision": "32-true", "max_epochs": 25}), tolerance=1e-5)


def test_each_copy_has_its_own_dropout():
    def make_module():
        torch.manual_seed(0)
        return Toy(make_net=lambda: nn.Sequential(nn.Dropout(), smooth_net()))

    bank = make_loop(make_module, loader(), num_subsets=1, runs_per_subset=2, stack=2).run()
    first, second = states(bank)
    assert bank.history(0).stack == 2
    assert not torch.allclose(first["net.1.0.weight"], second["net.1.0.weight"])


class Manual(Toy):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


class Shrinking(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        pl_module.net[0].weight.data[0] *= 0.5


class MetricAsLoss(Toy):
    def __init__(self):
        super().__init__()
        self.error = MeanSquaredError()

    def training_step(self, batch, batch_idx):
        return self.error(self(batch[0])[:, 0], batch[1])


class RandomTemperature(Toy):
    def __init__(self):
        super().__init__()
        self.temperature = 0.2 + 3 * torch.rand(())

    def forward(self, x):
        return self.net(x) / self.temperature


class Listed(Toy):
    def __init__(self, from_epoch):
        super().__init__()
        self.decayed, self.from_epoch = [self.net[0].weight], from_epoch

    def training_step(self, batch, batch_idx):
        penalty = self.decayed[0].square().sum() if self.current_epoch >= self.from_epoch else 0
        return super().training_step(batch, batch_idx) + 1e-4 * penalty


class Anchored(Toy):
    def __init__(self):
        super().__init__()
        self.anchors = {"first": self.net[0].weight.detach().clone()}

    def training_step(self, batch, batch_idx):
        drift = (self.net[0].weight - self.anchors["first"]).square().sum()
        return super().training_step(batch, batch_idx) + (self.current_epoch > 2) * 0.01 * drift


def penalty_through_the_optimizer(module, logits, labels):
    weights = module.trainer.optimizers[0].param_groups[0]["params"] if module.global_step > 17 else []
    return F.cross_entropy(logits, labels) + 1e-4 * sum(weight.square().sum() for weight in weights)


def hooked_gradients():
    module = Toy()
    module.net[0].weight.register_hook(lambda gradient: gradient / gradient.norm().clamp(min=1))
    return module


def changed_late_under_vmap(module, logits, labels):
    """vmap hides that its tensors need gradients."""
    return F.cross_entropy(logits, labels) * (2 if module.current_epoch == 4 and logits.requires_grad else 1)


class Bundle:
    def __init__(self, rows):
        self.x, self.y = default_collate(rows)

    def __call__(self):
        return self.x, self.y


def prune_late(self):
    if self.current_epoch == 3:
        self.net[0].weight.data[0] = 0


def reset_late(self):
    if self.current_epoch == 3:
        self.net[1].running_mean = torch.zeros(8, dtype=self.dtype)


def stop_on_logged_value(self):
    self.trainer.should_stop = bool(self.trainer.callback_metrics.get("loss", 9) < 1)


def logged_loss(module, logits, labels):
    module.log("loss", loss := F.cross_entropy(logits, labels))
    return loss


def plateau(self):
    optimizer = optim.SGD(self.parameters(), lr=0.1)
    schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.2)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "monitor": "val_loss"}}


UNSTACKABLE = {
    "LBFGS": {"make_module": optimised_by(optim.LBFGS, max_iter=2)},
    "manually": {"make_module": Manual},
    "callback Shrinking": {"trainer": {"callbacks": [Shrinking()]}},
    "item()": {"make_module": with_loss(lambda m, z, y: F.cross_entropy(z, y) / z.max().abs().item())},
    "control flow": {"make_module": with_loss(lambda m, z, y: F.cross_entropy(z if z.sum() > 0 else 2 * z, y))},
    "metric object": {"make_module": MetricAsLoss},
    "NumPy": {"make_module": with_loss(lambda m, z, y: F.cross_entropy(z, y) * np.random.rand())},
    "the attribute temperature differs": {"make_module": RandomTemperature},
    "the attribute decayed differs": {"make_module": partial(Listed, from_epoch=3)},
    "through a list": {"make_module": with_loss(penalty_through_the_optimizer)},
    "the attribute anchors differs": {"make_module": Anchored},
    "a hook on the gradient of net.0.weight": {"make_module": hooked_gradients},
    "gradients differ": {"make_module": with_loss(changed_late_under_vmap)},
    "a batch, which is a Bundle": {
        "make_module": toy(training_step=lambda m, b, i: F.cross_entropy(m(b.x.double()), b.y)),
        "data": loader(collate_fn=Bundle),
    },
    "on_train_epoch_end works on the weights": {"make_module": toy(on_train_epoch_end=prune_late)},
    "a hook assigns": {"make_module": toy(normed, on_train_epoch_end=reset_late)},
    "its training subset": {
        "make_module": toy(on_train_start=lambda self: self.trainer.train_dataloader.dataset[0] and None)
    },
    "a logged value": {"make_module": with_loss(logged_loss, on_train_epoch_end=stop_on_logged_value)},
}


@pytest.mark.parametrize("reason", UNSTACKABLE)
def test_what_cannot_be_stacked_gets_plain_fits_and_one_reason(reason, caplog):
    assert_same_bank(*both_ways(**UNSTACKABLE[reason]))
    (message,) = [record.message for record in caplog.records if "plain fit" in record.message]
    assert reason in message


@pytest.mark.parametrize(("workers", "expected"), [(1, 200), (2, 150), (8, 75), (999, 2)])
def test_auto_evens_the_stacks_among_the_workers(workers, expected):
    retrainer = make_loop(num_subsets=600, stack="auto").retrainer
    assert retrainer.job.stack_size(retrainer.design, WorkerSlot(torch.device("cpu"), workers), None) == expected


def noisy(module, logits, labels):
    return F.cross_entropy(logits + torch.randn_like(logits), labels)


@pytest.mark.parametrize(
    "make_module", [with_loss(noisy), with_loss(lambda m, z, y: F.cross_entropy(F.dropout(z, 0.2), y))]
)
def test_a_stack_that_shares_random_numbers_has_one_size_for_any_number_of_workers(make_module):
    retrainer = make_loop(make_module, num_subsets=600, stack="auto").retrainer
    slots = [WorkerSlot(torch.device("cpu"), workers) for workers in (1, 7)]
    assert [retrainer.job.stack_size(retrainer.design, slot, None) for slot in slots] == [16, 16]


def test_dropout_layers_give_one_bank_at_any_stack_size():
    dropping = toy(lambda: nn.Sequential(nn.Dropout(0.3), smooth_net()))
    small, large = (make_loop(dropping, path=f"bank{size}", num_subsets=6, stack=size).run() for size in (2, 6))
    assert_same_bank(small, large, tolerance=1e-6)


def test_a_large_model_gets_plain_fits(caplog):
    large = toy(lambda: nn.Sequential(nn.Linear(5, 200_000), nn.Linear(200_000, 3)))
    retrainer = make_loop(large, stack="auto").retrainer
    assert retrainer.job.stack_size(retrainer.design, WorkerSlot(torch.device("cpu")), None) == 1
    assert "this large" in caplog.text


def test_auto_records_the_size_that_it_used():
    bank = make_loop(data=DataLoader(blobs(8), 4), num_subsets=4, trainer={"max_epochs": 1}, stack="auto").run()
    assert bank.history(0).stack == bank.stack


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(st.integers(1, 3), pairs(1, 4), pairs(1, 3), pairs(0, 2), st.booleans())
def test_lowered_convolutions_match_torch(channels, kernel, stride, padding, bias):
    layer = nn.Conv2d(channels, 2, kernel, stride, padding, bias=bias).double()
    lower_convolutions(layer)
    images = torch.randn(2, 3, channels, 6, 7, dtype=torch.float64, requires_grad=True)
    weights = {
        name: torch.randn(2, *p.shape, dtype=p.dtype, requires_grad=True) for name, p in layer.named_parameters()
    }
    ours = torch.vmap(partial(torch.func.functional_call, layer))(weights, images)
    theirs = torch.stack(
        [F.conv2d(images[k], *(w[k] for w in weights.values()), stride=stride, padding=padding) for k in range(2)]
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), [images, *weights.values()]) for y in (ours, theirs))
    )


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_fast_dropout_is_dropout(p):
    layer = nn.Dropout(p)
    separate_dropout(layer, list(map(np.random.SFC64, [1, 2, 3])))
    inputs = torch.ones(3, 201, 99, requires_grad=True)
    outputs, again = (torch.vmap(layer, randomness="different")(inputs) for _ in range(2))
    assert outputs.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert stats.binomtest(int((outputs == 0).sum()), outputs.numel(), p).pvalue > 0.001
    assert torch.cat([outputs, again]).flatten(1).corrcoef().triu(1).abs().max() < 0.03
    assert torch.equal(torch.autograd.grad(outputs.sum(), inputs)[0], outputs)
    assert layer(torch.ones(999)).count_nonzero() < 999 == layer.eval()(torch.ones(999)).count_nonzero()


def wide():
    return nn.Sequential(nn.Linear(5, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 3))


@pytest.mark.parametrize("optimizer", [partial(torch.optim.SGD, momentum=0.9), torch.optim.AdamW])
def test_wide_layers_under_fused_steps_equal_their_plain_twins(optimizer):
    make_module = toy(wide, configure_optimizers=lambda self: optimizer(self.parameters(), lr=0.01))
    stacked, plain = both_ways(make_module=make_module)
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, plain, tolerance=1e-8)


def test_mixed_precision_stacks():
    options = {"make_module": toy(wide), "trainer": {"precision": "bf16-mixed"}}
    stacked, plain = make_loop(stack=3, **options).run(), make_loop(path="plain", **options).run()
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, plain, tolerance=0.02)
