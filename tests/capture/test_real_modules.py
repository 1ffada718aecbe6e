"""Modules as people write them give the margins that their network gives."""

import copy
from collections import namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import pytorch_lightning
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, SubsetRandomSampler, default_collate

from lit_attrib import attribute, ground_truth
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.sources import query_source
from lit_attrib.capture.targets import Measure
from lit_attrib.exceptions import InputError
from lit_attrib.samples.samples import Samples
from tests.toys import QUIET, Blobs, Toy, blobs, loader, make_loop, margins, smooth_net

X, Y = blobs(10, seed=1).tensors
Named = namedtuple("Named", "name x y")


@dataclass
class Record:
    x: torch.Tensor
    y: torch.Tensor


def captured(module, data="plain", target="margin", extract=None):
    source = query_source(loader(10, seed=1, batch_size=4) if isinstance(data, str) else data, module)
    return targets_of(Evaluator(module, source, extract), Samples.of(source.loader), target)


def targets_of(evaluator, samples, target):
    return Measure(target, evaluator).of_all(samples)


def module_with(base=LightningModule, **methods):
    module = type("Users", (base,), methods)()
    module.net = smooth_net()
    return module


def by_hand(logits, labels):
    return -logits.log_softmax(1)[range(len(labels)), labels].mean()


STYLES = {
    "no forward, returns nothing": {"validation_step": lambda s, b, i: s.log("l", F.cross_entropy(s.net(b[0]), b[1]))},
    "forward returns the loss": {
        "forward": lambda s, b: nn.CrossEntropyLoss()(s.net(b[0]), b[1]),
        "validation_step": lambda s, b, i: s(b),
    },
    "bypasses hooks": {"validation_step": lambda s, b: F.cross_entropy(input=s.net.forward(b[0]), target=b[1])},
    "log-softmax": {"validation_step": lambda s, b, i: F.nll_loss(s.net(b[0]).log_softmax(1), b[1])},
    "hand-written loss": {"validation_step": lambda s, b, i: by_hand(s.net(b[0]), b[1])},
    "accuracy only": {"validation_step": lambda s, b, i: (s.net(b[0]).argmax(1) == b[1]).sum().item()},
    "probabilities": {"forward": lambda s, x: s.net(x).softmax(1), "validation_step": lambda s, b, i: s(b[0]).max()},
    "functional head": {
        "forward": lambda s, x: s.net[1](s.net[0](x)),
        "validation_step": lambda s, b, i: F.linear(s(b[0]), s.net[2].weight, s.net[2].bias).argmax(1) == b[1],
    },
    "named output": {"validation_step": lambda s, b, i: {"logits": s.net.forward(b[0]), "target": b[1]}},
    "training step only": {
        "training_step": lambda s, b, i: F.cross_entropy(s.net(F.dropout(b[0], 0.5, s.training)), b[1])
    },
    "test step only": {"test_step": lambda s, b, i, dataloader_idx=0: F.cross_entropy(s.net(b[0]), b[1])},
    "list made by a hook": {
        "on_validation_epoch_start": lambda s: setattr(s, "kept", []),
        "validation_step": lambda s, b, i: s.kept.append(F.cross_entropy(s.net(b[0]), b[1])),
    },
}


@pytest.mark.parametrize("base", [LightningModule, pytorch_lightning.LightningModule])
@pytest.mark.parametrize("style", STYLES)
def test_step_styles(style, base):
    module = module_with(base, **STYLES[style])
    torch.testing.assert_close(captured(module), margins(module.net(X), Y), atol=1e-5, rtol=0)


BATCHES = {
    "dict": (lambda x, y: {"x": x, "labels": y}, lambda b: (b["x"], b["labels"])),
    "named tuple": (lambda x, y: Named(["a.png"] * len(x), x, y), lambda b: (b.x, b.y)),
    "attributes": (lambda x, y: SimpleNamespace(x=x, y=y), lambda b: (b.x, b.y)),
    "dataclass": (Record, lambda b: (b.x, b.y)),
    "labels fourth, name second": (lambda x, y: (x, ["a.png"] * len(x), y * 0, y), lambda b: (b[0], b[3])),
}


def batch_case(kind, loss):
    pack, unpack = BATCHES[kind]
    module = module_with(validation_step=lambda s, b, i: loss(s.net(unpack(b)[0]), unpack(b)[1]))
    return module, loader(10, seed=1, batch_size=4, collate_fn=lambda rows: pack(*default_collate(rows)))


@pytest.mark.parametrize(
    ("kind", "loss"), [*((k, F.cross_entropy) for k in BATCHES), *((k, by_hand) for k in list(BATCHES)[:4])]
)
def test_batch_structures(kind, loss):
    module, data = batch_case(kind, loss)
    torch.testing.assert_close(captured(module, data), margins(module.net(X), Y), atol=1e-5, rtol=0)


def test_labels_that_cannot_be_found_need_extract():
    module, data = batch_case("labels fourth, name second", by_hand)
    with pytest.raises(InputError, match=r"labels cannot be found.*extract="):
        captured(module, data)
    values = captured(module, data, extract=lambda module, batch, output: (module.net(batch[0]), batch[3]))
    torch.testing.assert_close(values, margins(module.net(X), Y), atol=1e-5, rtol=0)


def test_two_forwards_without_a_loss_are_listed():
    module = module_with(validation_step=lambda s, b, i: s.net(b[0]) + s.net(-b[0]))
    with pytest.raises(InputError, match=r"net \(4, 3\), net \(4, 3\).*extract="):
        captured(module)


def test_averaged_forwards_give_the_tensor_that_was_scored():
    module = module_with(validation_step=lambda s, b, i: F.cross_entropy(s.net(b[0]) + s.net(-b[0]), b[1]))
    torch.testing.assert_close(captured(module), margins(module.net(X) + module.net(-X), Y), atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:You have overridden")
@pytest.mark.parametrize("owner", ["module", "datamodule", "both"])
def test_transfer_hooks_apply_as_in_validate(owner):
    def normalise(self, batch, dataloader_idx):
        assert not self.trainer.training
        return batch[0].sub_(2).div_(3), batch[1]

    hooks = {"on_after_batch_transfer": normalise}
    module = type("Users", (Toy,), hooks if owner != "datamodule" else {})()
    data = type("Data", (Blobs,), hooks if owner != "module" else {})()
    (expected,) = Trainer(**QUIET).validate(module, data, verbose=False)
    source = query_source(data, module)
    evaluator, view = Evaluator(module, source), Samples.of(source.loader)
    for _ in range(2):  # the hook edits its batch in place
        assert -targets_of(evaluator, view, "loss").mean() == pytest.approx(expected["val_loss"], abs=1e-6)


class BuiltInSetup(LightningModule):
    def setup(self, stage):
        if stage == "fit":
            self.net, self.samples = smooth_net(), blobs(32)

    def train_dataloader(self):
        return DataLoader(self.samples, 8, shuffle=True)

    def val_dataloader(self):
        return loader(10, seed=1, batch_size=4)

    def training_step(self, batch, batch_idx):
        self.last_loss = F.cross_entropy(self.net(batch[0]), batch[1])
        return self.last_loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.parametrize("stack", [1, 3])
def test_layers_and_loaders_from_the_modules_setup(stack):
    bank = make_loop(BuiltInSetup, None, stack=stack).run()
    net = smooth_net()
    net.load_state_dict({key.removeprefix("net."): value for key, value in bank.state_dict(2).items()})
    assert bank.stack == stack
    torch.testing.assert_close(
        ground_truth(bank, BuiltInSetup(), None).values[2, 0], margins(net(X), Y), atol=1e-5, rtol=0
    )


@pytest.mark.filterwarnings("ignore:.*no `validation_step`")
def test_a_trained_module_keeps_its_weights_through_setup_and_is_left_alone():
    module = BuiltInSetup()
    Trainer(max_epochs=1, limit_val_batches=0, **QUIET).fit(module)
    before, trainer, rng = copy.deepcopy(module.state_dict()), module.trainer, torch.get_rng_state()
    torch.testing.assert_close(captured(module, None), margins(module.net(X), Y), atol=1e-5, rtol=0)
    attribute("influence", module, None, None)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and module.trainer is trainer and torch.equal(rng, torch.get_rng_state())


def test_test_data_gets_the_test_step_and_else_the_validation_step():
    data = type("Data", (Blobs,), {"test_dataloader": lambda self: loader(7, seed=2)})()
    x, y = blobs(7, seed=2).tensors
    module = Toy()
    torch.testing.assert_close(captured(module, data), margins(module(x), y), atol=1e-5, rtol=0)
    module = type("Users", (Toy,), {"test_step": lambda s, b, i: F.cross_entropy(2 * s(b[0]), b[1])})()
    torch.testing.assert_close(captured(module, data), margins(2 * module(x), y), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"drop_last": True}, range(10)),
        ({"shuffle": True, "drop_last": True}, range(10)),
        ({"sampler": [7, 2, 5]}, [7, 2, 5]),
        ({"sampler": SubsetRandomSampler([7, 2, 5])}, [2, 5, 7]),
    ],
)
def test_no_query_is_lost_or_misplaced(options, rows):
    module, queries = Toy(), loader(10, seed=1, batch_size=4, **options)
    assert Samples.of(queries).indices.tolist() == list(rows)
    torch.testing.assert_close(captured(module, queries), margins(module(X), Y)[list(rows)], atol=1e-5, rtol=0)


def test_targets_keep_the_losses_own_options():
    loss = partial(F.cross_entropy, weight=torch.tensor([1.0, 2.0, 5.0]), label_smoothing=0.1)
    module = module_with(validation_step=lambda s, b, i: loss(s.net(b[0]), b[1]))
    logits = module.net(X).detach()
    close = partial(torch.testing.assert_close, check_dtype=False, atol=1e-5, rtol=0)
    close(captured(module, target="loss"), -loss(logits, Y, reduction="none"))
    close(captured(module, target="log_prob"), -F.cross_entropy(logits, Y, reduction="none"))
    close(captured(module, target=lambda logits, labels: logits[:, 0]), logits[:, 0])


def test_one_logit_is_two_classes():
    loss = partial(F.binary_cross_entropy_with_logits, pos_weight=torch.tensor(3.0))
    module = module_with(validation_step=lambda s, b, i: loss(s.net(b[0])[:, 0], (b[1] > 0).float()))
    z, positive = module.net(X)[:, 0].detach().double(), (Y > 0).double()
    torch.testing.assert_close(captured(module), z * (2 * positive - 1), atol=1e-6, rtol=0)
    torch.testing.assert_close(captured(module, target="loss"), -loss(z, positive, reduction="none"), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("target", "message"), [("accuracy", "no target 'accuracy'.*margin"), (F.cross_entropy, "one value per sample")]
)
def test_bad_targets(target, message):
    with pytest.raises(InputError, match=message):
        captured(Toy(), target=target)


def test_a_binary_model_that_ends_in_a_sigmoid():
    module = module_with(
        forward=lambda s, x: s.net(x)[:, :1].sigmoid(), validation_step=lambda s, b, i: s(b[0]).round()
    )
    data = DataLoader(list(zip(X, Y.clamp(max=1), strict=True)), 4)
    expected = module.net(X)[:, 0].detach().double() * (2 * Y.clamp(max=1) - 1)
    torch.testing.assert_close(captured(module, data), expected, atol=1e-5, rtol=0)


def test_a_squared_error_with_the_target_first():
    module = module_with(validation_step=lambda s, b, i: F.mse_loss(b[1].float(), s.net(b[0])[:, 0]))
    torch.testing.assert_close(
        captured(module, target=lambda outputs, _: outputs).float(), module.net(X)[:, 0].detach()
    )


def sorting_collate(samples):
    return default_collate(sorted(samples, key=lambda sample: sample[0][0]))


def sorting_step(self, batch, batch_idx):
    order = batch[0][:, 0].argsort()
    return F.cross_entropy(self.net(batch[0][order]), batch[1][order])


def test_rows_that_are_reordered_never_get_another_samples_place():
    module = Toy()
    values = captured(module, loader(10, seed=1, batch_size=4, collate_fn=sorting_collate))
    torch.testing.assert_close(values, margins(module(X), Y), atol=1e-5, rtol=0)
    with pytest.raises(InputError, match="reorders its batch"):
        captured(module_with(validation_step=sorting_step))
