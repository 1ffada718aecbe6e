"""What is frozen runs once for each sample, and the results are those of running it every time."""

import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from scipy import stats
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset, WeightedRandomSampler

from lit_attrib import attribute, audit, ground_truth
from lit_attrib.capture.frozen import FrozenPart
from lit_attrib.retrain.data import TrainingData
from lit_attrib.samples import cache
from lit_attrib.samples.cache import NotCached
from tests.toys import Toy, assert_same_bank, blobs, loader, make_loop

ROWS = Counter()


class Backbone(nn.Module):
    """Pretrained: the same under any seed. Its `salt` keeps one test from finding another's features."""

    def __init__(self, salt, dropout=0.0):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(salt)
            self.words, self.wide, self.out = nn.Embedding(20, 5), nn.Linear(5, 64), nn.Linear(64, 6)
        self.dropout = nn.Dropout(dropout)
        self.requires_grad_(False)

    def forward(self, x, mask=None):
        ROWS["backbone"] += len(x)
        if mask is not None:
            x = self.words(x) * mask[..., None]
            x = x + x.sum(dim=1, keepdim=True) / mask.sum(dim=1)[:, None, None]
        return {"hidden": self.out(self.dropout(self.wide(x).tanh())), "more": None}


class Probe(Toy):
    salt, dropout = 0, 0.0

    def __init__(self):
        super().__init__(make_net=lambda: nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 3)))
        self.backbone = Backbone(self.salt, self.dropout)
        self.register_buffer("mean", torch.arange(5.0))

    def features(self, x):
        return self.backbone(x)["hidden"]

    def forward(self, x):
        return self.net(self.features(x))


def probe(salt, **members):
    return type("Probe", (Probe,), {"salt": salt, **members})


def glued(self, x):
    hidden = self.backbone(((x - self.mean) / 2).view(x.size(0), 1, -1))["hidden"]
    return F.normalize(hidden[:, 0].float().to(x.dtype), dim=1)


def pooled(self, batch):
    hidden, mask = self.backbone(batch["ids"], mask=batch["mask"])["hidden"], batch["mask"]
    weights = mask.unsqueeze(-1).expand(hidden.size()).to(hidden.dtype)
    return self.net((hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def tuned_top(self, batch):
    scores = self.net(self.backbone(batch["ids"], mask=batch["mask"])["hidden"])
    return scores.masked_fill(batch["mask"][..., None] == 0, -1e9).max(dim=1).values


def padding_counts(self, batch):
    return self.net(self.backbone(batch["ids"], mask=batch["mask"])["hidden"].mean(dim=1))


def pad(rows):
    ids = pad_sequence([ids for ids, _ in rows], batch_first=True)
    return {"ids": ids, "mask": (ids > 0).long()}, torch.tensor([label for _, label in rows])


def texts(n=64, seed=0):
    rng = np.random.default_rng(seed)
    rows = [(torch.tensor(rng.integers(1, 20, rng.integers(2, 12))), int(rng.integers(3))) for _ in range(n)]
    return DataLoader(rows, 8, shuffle=not seed, collate_fn=pad)


def vectors(n=64, seed=0):
    return loader(n, seed, shuffle=not seed)


def without_gradients(self, x):
    with torch.no_grad():
        return self.backbone(x)["hidden"]


def unfrozen(self):
    Probe.__init__(self)
    self.backbone.requires_grad_(True)


PROBES = {
    "plain": (probe(1), vectors),
    "with operations around it": (probe(2, features=glued), vectors),
    "under no_grad": (probe(3, __init__=unfrozen, features=without_gradients), vectors),
    "behind a transfer hook": (probe(4, on_after_batch_transfer=lambda self, b, _: (2 * b[0] - 1, b[1])), vectors),
    "with a residual": (
        probe(5, forward=lambda self, x: self.net(h := self.features(x)) + h[:, :3] + x[:, :3]),
        vectors,
    ),
    "pooled text": (probe(6, forward=pooled), texts),
    "text under a trained top": (probe(7, forward=tuned_top), texts),
}
EXACT = {"max_epochs": 3, "precision": "64-true"}


@pytest.fixture
def uncached(monkeypatch):
    def refuse(*args):
        raise NotCached

    def call(function):
        with monkeypatch.context() as patch:
            patch.setattr(FrozenPart, "of", refuse)
            patch.setattr(cache.Layout, "of", refuse)
            return function()

    return call


def rows_in(function):
    ROWS.clear()
    return function(), ROWS["backbone"]


@pytest.mark.parametrize("kind", PROBES)
def test_banks_ground_truth_and_scores_are_those_without_the_cache(kind, uncached, caplog):
    caplog.set_level("WARNING")  # an earlier test's Hydra run leaves it at INFO
    make_module, data = PROBES[kind]
    loop = partial(make_loop, make_module, data(), trainer=EXACT, num_subsets=6)
    expected = uncached(loop(path="slow").run)
    for stack in (6, 1):
        (cached := loop(path=str(stack), stack=stack)).recipe  # noqa: B018
        bank, rows = rows_in(cached.run)
        assert_same_bank(bank, expected, tolerance=1e-9)
        assert bank.history(0).stack == stack and rows <= (64 + 16 if stack > 1 else 0) + 32 and not caplog.text

    module, queries = make_module().double(), data(40, seed=1)
    for function in (
        lambda: ground_truth(bank, module, queries).values,
        lambda: attribute("influence", module, data(), queries, loop=cached, extra_models=2).values,
    ):
        (found, rows), (slow, more_rows) = rows_in(function), rows_in(partial(uncached, function))
        torch.testing.assert_close(found, slow)
        assert rows < more_rows / 2


def test_an_audit_and_relabelled_data_find_the_features_of_the_bank():
    x, y = blobs(400).tensors
    loop = make_loop(probe(8), DataLoader(TensorDataset(x, y), 50), stack=3)
    bank = loop.run()
    assert rows_in(lambda: audit(bank, probe(8)(), loop.source.loader, loader(6)))[1] < 100
    relabelled = loop.on_data(DataLoader(TensorDataset(x, y.roll(1)), 50))
    assert relabelled.recipe and rows_in(relabelled.run)[1] < 100


@pytest.mark.parametrize("stack", [1, 3])
def test_validation_is_cached_too(stack, uncached):
    callbacks = [EarlyStopping("val_loss", patience=1, min_delta=0.02), ModelCheckpoint(monitor="val_loss")]
    options = {
        "val_loader": vectors(40, 1),
        "weights": "best",
        "trainer": EXACT | {"max_epochs": 6, "callbacks": callbacks},
    }
    loop = make_loop(probe(9), stack=stack, **options)
    assert loop.recipe
    bank, rows = rows_in(loop.run)
    assert_same_bank(bank, uncached(make_loop(probe(9), path="slow", **options).run), tolerance=1e-9)
    assert rows < 64 + 40 + 64 and bank.history(0).stack == stack


class Unfreezing(Callback):
    def on_train_epoch_start(self, trainer, module):
        module.backbone.requires_grad_(trainer.current_epoch == 2)


def hooked(self):
    Probe.__init__(self)
    self.backbone.wide.register_forward_hook(lambda layer, x, output: ROWS.__setitem__("seen", output[:, :6]))


CANNOT = {
    "padding counts": {"make_module": probe(10, forward=padding_counts), "data": texts()},
    "batch statistics": {"make_module": probe(11, features=lambda self, x: (h := Probe.features(self, x)) - h.mean(0))},
    "annealed": {"make_module": probe(12, features=lambda self, x: Probe.features(self, x) * (1 + self.current_epoch))},
    "annealed tensor": {
        "make_module": probe(13, features=lambda self, x: Probe.features(self, x + torch.ones(5) * self.current_epoch))
    },
    "unfrozen later": {"make_module": probe(14), "trainer": EXACT | {"callbacks": [Unfreezing()]}},
    "moving teacher": {"make_module": probe(15, on_train_epoch_end=lambda self: self.backbone.out.bias.data.add_(1))},
    "a hook reads the batch": {"make_module": probe(16, on_train_batch_start=lambda self, b, _: b[0].mul_(2).sum())},
    "features by a hook": {
        "make_module": probe(17, __init__=hooked, features=lambda self, x: self.backbone(x) and ROWS["seen"])
    },
    "later branch": {
        "make_module": probe(18, features=lambda self, x: Probe.features(self, x.flip(1) if self.current_epoch else x))
    },
}


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("kind", CANNOT)
def test_what_the_cache_cannot_follow_is_computed_in_full(kind, stack, uncached):
    loop = partial(make_loop, **{"trainer": EXACT} | CANNOT[kind])
    assert_same_bank(loop(stack=stack).run(), uncached(loop(path="slow").run), tolerance=1e-9)


def test_a_frozen_backbone_in_training_mode_is_named_with_the_remedy_before_any_fit(caplog):
    assert make_loop(probe(19, dropout=0.5)).recipe
    assert "add self.backbone.eval()" in caplog.text and "saves 95%" in caplog.text


def test_a_backbone_is_built_a_few_times_for_a_whole_stack():
    def __init__(self):
        ROWS["built"] += 1
        Toy.__init__(self, make_net=lambda: nn.Linear(6, 3))
        self.backbone, self.scale = backbone, nn.Parameter(1 + 0.1 * torch.randn(6))

    backbone = Backbone(20)
    make_module = probe(20, __init__=__init__, features=lambda self, x: self.scale * Probe.features(self, x))
    loop = make_loop(make_module, num_subsets=20, stack=20, trainer=EXACT)
    assert loop.recipe
    ROWS.clear()
    bank = loop.run()
    assert ROWS["built"] < 10
    assert_same_bank(bank, make_loop(make_module, path="plain", num_subsets=20, trainer=EXACT).run(), tolerance=1e-9)


class Augmented(Dataset):
    def __init__(self, n=64):
        self.x, self.y = blobs(n).tensors

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        ROWS["read"] += 1
        return torch.cat([self.x[index, :3], torch.tensor([index / 64, np.random.rand()])]), self.y[index]


@pytest.mark.parametrize("make_module", [Toy, probe(21)])
def test_shared_augmentation_gives_one_bank_however_it_is_read(make_module, uncached, monkeypatch):
    loop = partial(make_loop, make_module, DataLoader(Augmented(), 8, shuffle=True), trainer=EXACT, runs_per_subset=2)
    expected = uncached(loop(path="slow").run)
    for stack in (1, 4, 6):
        assert_same_bank(loop(path=str(stack), stack=stack).run(), expected, tolerance=1e-9)
    monkeypatch.setattr(cache, "LIMIT", 0)
    assert_same_bank(
        *(one(seed=1, stack=stack, path=f"full {stack}").run() for one, stack in [(loop, 3), (loop, 1)]), tolerance=1e-9
    )


def test_each_run_and_epoch_has_its_own_rightly_distributed_draws_which_subsets_share():
    draws = {}

    def on_train_batch_start(self, batch, batch_idx):
        for *_, index, noise in batch[0].tolist():
            draws.setdefault((self.current_epoch, index), set()).add(noise)

    make_module = type("Seeing", (Toy,), {"on_train_batch_start": on_train_batch_start})
    loop = make_loop(
        make_module, DataLoader(Augmented(), 16), num_subsets=10, runs_per_subset=2, trainer={"max_epochs": 3}
    )
    assert loop.recipe
    draws.clear(), ROWS.clear()
    loop.run()
    every = [noise for own in draws.values() for noise in own]
    assert {len(own) for own in draws.values()} == {2} and len(set(every)) == len(every)
    assert stats.kstest(every, "uniform").pvalue > 0.01 and ROWS["read"] < 20 * 3 * 32 / 2


def test_a_sampler_that_repeats_samples_keeps_independent_draws():
    train = DataLoader(Augmented(), 8, sampler=WeightedRandomSampler(torch.ones(64), 64))
    assert "data.augmentation" not in make_loop(data=train).recipe


@pytest.mark.parametrize("path", ["bank", "banks/{recipe}"])
def test_a_bank_whose_fits_drew_their_own_augmentation_goes_on_so(path, monkeypatch):
    loop = partial(make_loop, data=DataLoader(Augmented(), 8, shuffle=True))
    with monkeypatch.context() as patch:
        patch.setattr(TrainingData, "with_shared_augmentation", lambda self: self)
        begun, whole = loop(path=path, num_subsets=1).run(), loop(path="whole").run()
    resumed = loop(path=path).run()
    assert resumed.path == begun.path
    assert_same_bank(resumed, whole)


def test_the_cache_is_bounded_and_gives_up_other_samples_first(monkeypatch):
    def table(seed):
        layout = cache.Layout.of(TrainingData(loader(1000, seed)).samples)
        return cache.Table(layout, layout.columns, cache.as_they_are)

    monkeypatch.setattr(cache, "LIMIT", 70_000)
    folder = [table(seed) for seed in range(5)][-1]._folder
    assert 50_000 < sum(file.stat().st_size for file in folder.glob("*.rows")) <= 70_100


def test_the_folders_of_ended_and_of_killed_processes_are_removed(tmp_path):
    program = "import os, sys; from lit_attrib.samples import cache; cache.home(); sys.argv[1:] and os._exit(0)"
    run = partial(
        subprocess.run, env={"TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(cache.__file__).parents[2])}, check=True
    )
    run([sys.executable, "-c", program, "killed"])
    assert len(list(tmp_path.glob("lit_attrib-cache-*"))) == 1
    run([sys.executable, "-c", program])
    assert not list(tmp_path.glob("lit_attrib-cache-*"))


def normed_backbone(self):
    Probe.__init__(self)
    self.backbone.dropout = nn.BatchNorm1d(64, affine=False)


def drifting(self):
    self.mean += self.net[0].bias.detach().sum()


@pytest.mark.parametrize(
    "members", [{"__init__": normed_backbone}, {"features": glued, "on_train_epoch_end": drifting}]
)
def test_buffers_that_differ_between_the_models_are_never_served_from_the_cache(members, uncached):
    make_module = probe(22, **members)
    truth = partial(ground_truth, make_loop(make_module, num_subsets=4).run(), make_module(), vectors(20, 1))
    torch.testing.assert_close(truth().values, uncached(truth).values, atol=1e-5, rtol=0)


class LowRank(nn.Module):
    """LoRA: a trained update of a frozen layer."""

    def __init__(self, base):
        super().__init__()
        self.base, self.down = base, nn.Linear(base.in_features, 2, bias=False)
        self.up = nn.Parameter(torch.zeros(2, base.out_features))

    def forward(self, x):
        return self.base(x) + self.down(x) @ self.up


def adapted(self):
    Probe.__init__(self)
    self.backbone.wide, self.backbone.out = LowRank(self.backbone.wide), LowRank(self.backbone.out)


def test_lora_on_a_shared_base_stacks_on_padded_text():
    loop = partial(make_loop, probe(23, __init__=adapted, forward=pooled), texts(), trainer=EXACT)
    bank = loop(stack=3).run()
    assert bank.history(0).stack == 3 and bank.state_dict(0)["backbone.wide.up"].any()
    assert_same_bank(bank, loop(path="plain").run(), tolerance=1e-9)
