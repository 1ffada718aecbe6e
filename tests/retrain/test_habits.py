"""Modules drawn from a grammar of habits give what a hand-written fit, and autograd, give."""

import copy
import tempfile
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, StochasticWeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Sampler, TensorDataset, WeightedRandomSampler, random_split
from torchmetrics import MeanMetric

from lit_attrib import attribute, ground_truth, retrain_subset
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.samples.sampling import sampling_of
from lit_attrib.storage.bank import Fit
from tests.attribution.test_losses import LOSSES
from tests.attribution.test_methods import jacobian
from tests.retrain.test_stack import normed, tied, toy
from tests.toys import QUIET, Blobs, Toy, assert_same_bank, blobs, loader, make_loop, smooth_net, trained

(X, Y), (QX, QY) = ((x.double(), y) for x, y in (blobs(40).tensors, blobs(6, seed=1).tensors))
W = 1 + (torch.arange(40) % 3).double()
HELD_OUT = DataLoader(TensorDataset(QX, QY, W[:6]), 4)


class Average(Callback):
    def __init__(self, rate=0.2):
        self.rate, self.state = rate, None

    def on_train_batch_end(self, trainer, module, *_):
        self.state = self.state or copy.deepcopy(dict(module.named_parameters()))
        for name, value in module.named_parameters():
            self.state[name].data.lerp_(value.data, self.rate)

    def on_train_end(self, trainer, module):
        module.load_state_dict(self.state, strict=False)


def lower_the_rate(self):
    self.trainer.optimizers[0].param_groups[0]["lr"] *= 1 if self.trainer.sanity_checking else 0.5


def follow_the_validation_loss(self):
    self.optimizers().param_groups[0]["lr"] = 0.1 * float(self.trainer.callback_metrics.get("val_loss", 1))


def shrink_late(self):
    if self.current_epoch == 2:
        self.net[0].weight.data *= 0.9


HOOKS = {
    "none": {},
    "validation hook": {"on_validation_epoch_end": lower_the_rate},
    "reads a logged value": {"on_train_epoch_start": follow_the_validation_loss},
    "edits weights late": {"on_train_epoch_end": shrink_late},
    "transfer": {"on_after_batch_transfer": lambda self, batch, _: (2 * batch[0] - 1, *batch[1:])},
    "decay by epoch": {
        "on_train_epoch_end": lambda self: self.optimizers().param_groups[0].update(lr=0.2 / (2 + self.current_epoch))
    },
}
CALLBACKS = {
    "none": list,
    "average": lambda: [Average(0.3)],
    "stopping": lambda: [EarlyStopping("val_loss", patience=1, min_delta=0.05)],
    "swa": lambda: [StochasticWeightAveraging(0.05, 0.5)],
}
# What a module keeps beside its weights, and the penalty on them that it makes of that.
STATES = {
    "none": (lambda self: None, lambda self: 0),
    "a list of weights": (lambda self: list(self.net.parameters()), lambda self: 1e-3 * self.kept[0].square().sum()),
    "initial weights": (
        lambda self: self.net[0].weight.detach().double().clone(),
        lambda self: 0.1 * (self.current_epoch > 1) * (self.net[0].weight - self.kept).square().sum(),
    ),
    "a random number": (lambda self: np.random.rand(), lambda self: 1e-3 * self.kept * self.net[0].weight.sum()),
}
SAMPLERS = {
    "in order": dict,
    "shuffled": lambda: {"shuffle": True},
    "some rows": lambda: {"sampler": list(range(35, 4, -1))},
    "weighted": lambda: {"sampler": WeightedRandomSampler(W * (torch.arange(40) > 3), 40)},
}
habits = st.fixed_dictionaries(
    {
        "net": st.sampled_from([smooth_net, normed, tied]),
        "loss": st.sampled_from([kind for kind in LOSSES if kind != "normalised weights"]),
        "hook": st.sampled_from(list(HOOKS)),
        "callbacks": st.sampled_from(list(CALLBACKS)),
        "state": st.sampled_from(list(STATES)),
        "sampler": st.sampled_from(list(SAMPLERS)),
        "stack": st.sampled_from([1, 2, 2]),
    }
)


def module_of(habit):
    keep, penalty = STATES[habit["state"]]

    def __init__(self, make_net):
        Toy.__init__(self, 0.05, make_net)
        self.kept = keep(self)

    def training_step(self, batch, batch_idx):
        return LOSSES[habit["loss"]][0](self(batch[0]), *batch[1:]) + penalty(self)

    return toy(habit["net"], __init__=__init__, training_step=training_step, **HOOKS[habit["hook"]])


def loader_of(habit):
    return DataLoader(TensorDataset(X, Y, W), 11, **SAMPLERS[habit["sampler"]]())


class Listed:
    """The given batches, epoch by epoch."""

    def __init__(self, epochs):
        self.length, self.epochs = len(epochs[0]), iter(epochs)

    def __len__(self):
        return self.length

    def __iter__(self):
        yield from next(self.epochs)


@settings(max_examples=40, phases=[Phase.generate])
@given(habits)
def test_a_subsets_model_is_what_a_fresh_trainer_makes_of_its_rows(habit):
    make_module, train, options = module_of(habit), loader_of(habit), {"max_epochs": 4, "precision": "64-true"}
    used = CALLBACKS[habit["callbacks"]]()
    Trainer(callbacks=used[:], **QUIET | options).fit(make_module(), train, HELD_OUT)  # the user's own full fit
    with tempfile.TemporaryDirectory() as folder:
        shape = {"num_subsets": 2, "stack": habit["stack"], "val_loader": HELD_OUT}
        loop = make_loop(make_module, train, folder, options | {"callbacks": used}, **shape)
        bank, assignment = loop.run(), loop.retrainer.design.assignment(Fit(1, 0))
        state, rows = bank.state_dict(1), bank.subset_indices[1]

    drawn = loop.retrainer.setup.engine.loader(assignment)
    orders = [rows[drawn.sampler.draw()] for _ in range(6)]
    assert set(torch.cat(orders).tolist()) <= set(rows.tolist()) <= set(sampling_of(train).rows.tolist())
    batches = Listed([[(X[part], Y[part], W[part]) for part in order.split(11)[: len(drawn)]] for order in orders])
    torch.manual_seed(assignment.weights_seed), np.random.seed(assignment.weights_seed)
    twin = make_module()
    Trainer(callbacks=CALLBACKS[habit["callbacks"]](), **QUIET | options).fit(twin, batches, HELD_OUT)
    torch.testing.assert_close(state, dict(twin.state_dict()), atol=1e-8, rtol=0)


@settings(max_examples=40, phases=[Phase.generate])
@given(habits)
def test_grad_dot_is_one_autograd_pass_for_each_sample(habit):
    if habit["net"] is tied:  # a tied weight takes a whole step for each sample, and so each has the step's penalty
        habit["state"] = "none"
    module, train = module_of(habit)().double(), loader_of(habit)
    scores = attribute("grad_dot", module, train, HELD_OUT).values

    x, queries = (2 * X - 1, 2 * QX - 1) if habit["hook"] == "transfer" else (X, QX)
    shares = {
        "some rows": 1.0 * torch.isin(torch.arange(40), torch.arange(5, 36)),
        "weighted": W * (torch.arange(40) > 3),
    }
    shares = shares.get(habit["sampler"], torch.ones(40)).double()
    module.eval()
    losses = torch.cat([LOSSES[habit["loss"]][1](module(x[[i]]), Y[[i]], W[[i]]) for i in range(40)])
    targets = module(queries).softmax(1)[range(6), QY].logit()
    expected = -jacobian(module, losses * shares / shares[shares > 0].mean()) @ jacobian(module, targets).T
    torch.testing.assert_close(scores, expected, atol=1e-8, rtol=1e-6)


def test_a_used_callback_that_cannot_be_rebuilt_is_refused():
    class Forgetful(Average):
        def __init__(self, halvings):
            super().__init__(0.5**halvings)

    trained(Toy(), loader(), 1, callbacks=[used := Forgetful(2)])
    with pytest.raises(InputError, match=r"Forgetful has been through a fit.*halvings.*inside make_trainer"):
        make_loop(trainer={"callbacks": [used]}).run()


def test_a_setting_made_after_a_callback_was_built_is_kept():
    class Scaled(Callback):
        def __init__(self):
            self.factor, self.calls = 1.0, 0

        def on_train_epoch_end(self, trainer, module):
            self.calls += 1
            module.net[0].weight.data *= self.factor**self.calls

    fresh, used = Scaled(), Scaled()
    fresh.factor = used.factor = 0.5
    trained(Toy(), loader(), 3, callbacks=[used])
    assert_same_bank(*(make_loop(path=str(id(one)), trainer={"callbacks": [one]}).run() for one in (fresh, used)))


class Steered(Toy):
    """Its validation step keeps a mean, which training reads or only validation does."""

    def __init__(self):
        super().__init__()
        self.mean = MeanMetric()

    def validation_step(self, batch, batch_idx):
        self.mean.update(F.cross_entropy(self(batch[0]), batch[1]))


def test_validation_runs_if_training_reads_what_it_keeps_and_not_otherwise():
    def on_train_epoch_end(self):
        self.optimizers().param_groups[0]["lr"] = 0.1 * self.mean.compute().item()

    reading = type("Reading", (Steered,), {"on_train_epoch_end": on_train_epoch_end})
    assert_same_bank(make_loop(reading, Blobs()).run(), make_loop(reading, Blobs(), "asked", validate=True).run())
    assert not make_loop(Steered, Blobs()).retrainer.setup.engine.validate


def test_a_module_that_splits_its_own_data_validates_on_rows_that_no_fit_trains_on():
    trained_on, validated_on = set(), set()

    class Splitting(Toy):
        def setup(self, stage):
            self.parts = random_split(TensorDataset(*blobs().tensors, torch.arange(64)), [48, 16])

        def train_dataloader(self):
            return DataLoader(self.parts[0], 8)

        def val_dataloader(self):
            return DataLoader(self.parts[1], 8)

        def on_train_batch_start(self, batch, batch_idx):
            trained_on.update(batch[2].tolist())

        def on_validation_batch_start(self, batch, batch_idx):
            validated_on.update(batch[2].tolist() if self.trainer.state.fn == "fit" else [])

    make_loop(Splitting, None, trainer={"callbacks": [EarlyStopping("val_loss")]}).run()
    assert len(validated_on) == 16 and len(trained_on) > 24 and not trained_on & validated_on


class Resampler(Sampler):
    def __init__(self, rows, weights=None):
        self.rows = torch.as_tensor(rows)
        self.chances = torch.ones(len(rows)) if weights is None else weights

    def __len__(self):
        return len(self.rows)

    def __iter__(self):
        return iter(self.rows[torch.multinomial(self.chances, len(self), True)].tolist())


def test_a_sampler_of_ones_own_covers_only_the_rows_that_it_draws():
    everything = blobs()
    train = DataLoader(everything, 8, sampler=Resampler(range(32)))
    bank = make_loop(data=train, make_loader=lambda rows: DataLoader(everything, 8, sampler=Resampler(rows))).run()
    assert bank.subset_indices.shape == (3, 16) and bank.subset_indices.max() < 32
    scores = attribute("grad_dot", Toy(), train, loader(5)).values
    assert scores[:32].all() and not scores[32:].any()
    with pytest.raises(InputError, match="not in its subset"):
        make_loop(data=train, path="other", make_loader=lambda rows: DataLoader(everything, 8)).run()


@pytest.mark.parametrize("sampler", [Resampler(range(40), W), WeightedRandomSampler(W, 15, replacement=False)])
def test_shares_are_how_often_a_sampler_draws_each_row(sampler):
    counts = torch.tensor([row for _ in range(4000) for row in sampler]).bincount().double()
    shares = sampling_of(DataLoader(blobs(40), 8, sampler=sampler)).shares()
    by_weight = [(shares[weight == W].mean(), (counts / counts.mean())[weight == W].mean()) for weight in (1, 2, 3)]
    assert [ours for ours, _ in by_weight] == pytest.approx([float(theirs) for _, theirs in by_weight], rel=0.05)


def test_a_subset_that_would_end_in_a_batch_of_one_drops_it_only_if_the_module_fails_on_that():
    steps = []
    for number, make_net in enumerate([normed, smooth_net]):
        make_module = toy(make_net, on_train_end=lambda self: steps.append(self.global_step))
        make_loop(make_module, loader(34, shuffle=True), str(number), num_subsets=1).run()
    assert steps == [2 * 2, 2 * 3]


def test_probes_may_share_a_backbone_that_no_optimiser_changes():
    body = nn.Linear(5, 5)
    before = copy.deepcopy(body.state_dict())
    probe = toy(
        lambda: nn.Sequential(body, nn.Linear(5, 3)),
        configure_optimizers=lambda self: torch.optim.SGD(self.net[1].parameters(), 0.1),
    )
    bank = make_loop(probe).run()
    torch.testing.assert_close([body.weight, bank.state_dict(2)["net.0.weight"]], [before["weight"]] * 2)


class Ramped(Dataset):
    def __init__(self):
        self.x, self.y = blobs().tensors
        self.strength, self.rng = 0.0, np.random.default_rng()

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return self.x[index] + self.strength * self.rng.normal(), self.y[index]


def test_a_fit_starts_from_the_dataset_and_the_generator_that_every_fit_starts_from():
    def ramp(self):
        self.trainer.train_dataloader.dataset.dataset.strength += 0.5

    loop = partial(make_loop, toy(on_train_epoch_end=ramp), DataLoader(Ramped(), 8))
    whole = loop("whole").run()
    for shard in ("2/3", "0/3", "1/3"):
        parts = loop("parts", shard=shard).run()
    assert_same_bank(whole, parts)


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "fsdp"},
        {"strategy": DDPStrategy()},
        {"max_time": {"seconds": 0}},
        {"val_check_interval": {"seconds": 1}},
    ],
)
def test_neither_a_strategy_nor_a_clock_changes_the_models(options):
    assert_same_bank(make_loop(data=Blobs(), trainer=options).run(), make_loop(data=Blobs(), path="plain").run())


@pytest.mark.filterwarnings("ignore:You requested to overfit")
def test_overfit_batches_repeats_the_first_batches_of_a_subset():
    first = make_loop(data=loader(), path="first", trainer={"limit_train_batches": 2}).run()
    assert_same_bank(make_loop(trainer={"overfit_batches": 2}).run(), first)


def test_16_mixed_on_gpus_is_another_recipe_than_bf16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(UserWarning, match="bf16-mixed"):
        loops = [make_loop(trainer={"precision": "16-mixed"}, accelerator=kind) for kind in ("gpu", "cpu")]
        assert [loop.recipe["trainer.precision"] for loop in loops] == ["16-mixed", "bf16-mixed"]
    assert "loss scale" in loops[0].retrainer.setup.obstacle


def counting(loader, epochs=5):
    return nn.BatchNorm1d(epochs)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (counting, None, 5),
        (partial(counting, epochs=7), None, 7),
        (counting, 3, 3),
        (lambda loader, epochs: counting(loader, epochs), None, 100),
    ],
)
def test_a_plain_function_trains_for_its_own_number_of_epochs(function, given, expected):
    bank = retrain_subset(
        function, "bank", epochs=given, retrain_num=1, expectation_sample=1, dataloader=loader(), devices=1
    )
    assert len(bank.state_dict(0)["weight"]) == expected


def test_a_plain_function_may_not_return_one_model_again_and_again():
    model = nn.Linear(5, 3)
    with pytest.raises(RetrainError, match="same model twice"):
        retrain_subset(
            lambda loader: model, "bank", retrain_num=2, expectation_sample=1, dataloader=loader(), devices=1
        )


class Rescaler(nn.Module):
    def forward(self, x):
        return x if self.training else 3 * x


def keep_rescaler_off(self):
    self.eval()
    self.net[0].train()


def swap_in_halved_weights(self):
    self.net[1][0].weight.data *= 0.5


VALIDATION_HOOKS = {
    "on_validation_model_eval": keep_rescaler_off,
    "on_validation_start": swap_in_halved_weights,
    "on_validation_batch_start": lambda self, batch, batch_idx: batch[0].add_(1),
}


@pytest.mark.parametrize("hook", VALIDATION_HOOKS)
def test_ground_truth_and_attribution_see_what_validate_sees(hook):
    make_module = toy(lambda: nn.Sequential(Rescaler(), smooth_net()), **{hook: VALIDATION_HOOKS[hook]})
    bank, module = make_loop(make_module).run(), make_module()
    module.load_state_dict(bank.state_dict(2))
    (expected,) = Trainer(**QUIET).validate(copy.deepcopy(module), loader(8, seed=1), verbose=False)

    def twice(problem):
        list(map(problem.loss, problem.train))
        return torch.cat([problem.target(batch) for batch in problem.queries]).expand(64, -1)

    assert -ground_truth(bank, make_module(), loader(8, seed=1), "loss").values[2].mean() == pytest.approx(
        expected["val_loss"]
    )
    assert -attribute(twice, module, loader(), loader(8, seed=1), "loss").values.mean() == pytest.approx(
        expected["val_loss"]
    )


class Scaling(Blobs):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return 3 * batch[0], batch[1]


def test_a_bare_loader_of_queries_passes_through_the_datamodules_hooks():
    data, module = Scaling(), Toy()
    bank, bare = make_loop(data=data).run(), data.val_dataloader()
    torch.testing.assert_close(*(ground_truth(bank, module, queries).values for queries in (bare, data)))
    torch.testing.assert_close(*(attribute("grad_dot", module, data, queries).values for queries in (bare, data)))
    with pytest.raises(InputError, match="on_after_batch_transfer"):
        ground_truth(bank.path, module, bare)


@pytest.mark.parametrize("unlabelled", [lambda x: TensorDataset(x, torch.full((7,), -1)), TensorDataset])
def test_test_data_without_labels_gives_way_to_the_validation_data(unlabelled):
    data = type(
        "Competition", (Blobs,), {"test_dataloader": lambda self: DataLoader(unlabelled(torch.randn(7, 5)), 4)}
    )()
    assert ground_truth(make_loop(data=data).run(), Toy(), data).values.shape == (3, 1, 10)


def test_the_same_error_as_a_metric_and_as_the_loss_is_one_loss():
    def step(self, batch, batch_idx):
        self.log("metric", F.mse_loss(self(batch[0]), batch[0][:, :3]))
        return F.mse_loss(self(batch[0]), batch[0][:, :3])

    make_module = toy(training_step=step, validation_step=step)
    bank, module, x = make_loop(make_module).run(), make_module(), blobs(5).tensors[0]
    module.load_state_dict(bank.state_dict(0))
    expected = -(module(x) - x[:, :3]).square().mean(1).detach()
    torch.testing.assert_close(ground_truth(bank, module, loader(5), "loss").values[0, 0].float(), expected)
