import json
import os
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate

from lit_attrib import ModelBank, ground_truth
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.retrain.designs import Purpose, RandomSubsets
from lit_attrib.storage.bank import Fit
from tests.toys import Blobs, Toy, assert_same_bank, blobs, loader, make_loop, smooth_net, states, trained


def drawn(samples, ratio=0.5, seed=0):
    return RandomSubsets(num_subsets=1, runs_per_subset=1, seed=seed, ratio=ratio, samples=samples)


def stamps(bank):
    return {path: path.stat().st_mtime_ns for path in bank.paths if path.exists()}


@pytest.mark.parametrize("stack", [1, 3])
def test_a_model_is_what_a_hand_written_loop_trains_on_its_subset(stack):
    bank = make_loop(data=loader(), stack=stack).run()
    x, y = blobs().tensors
    torch.manual_seed(drawn(64).seed_for(Purpose.WEIGHTS, Fit(1, 0)))
    twin = Toy()
    optimizer, losses = twin.configure_optimizers(), []
    for rows in bank.subset_indices[1].split(8) * 2:
        optimizer.zero_grad()
        losses.append(F.cross_entropy(twin(x[rows]), y[rows]))
        losses[-1].backward()
        optimizer.step()
    torch.testing.assert_close(bank.state_dict(1, 0), dict(twin.state_dict()))
    history = bank.history(1, 0)
    assert history.losses == pytest.approx(torch.stack(losses).view(2, 4).mean(1).tolist())
    assert history.step_size_sum == pytest.approx(0.8)


@given(st.integers(2, 300), st.integers(1, 99), st.integers(0, 2**40))
def test_a_subset_is_the_floor_of_its_share_without_repeats(samples, percent, seed):
    design = drawn(samples, percent / 100, seed)
    if samples * percent < 100:
        with pytest.raises(InputError, match="keeps none"):
            design.members(0)
    else:
        assert len(set(design.members(0)) & set(range(samples))) == samples * percent // 100


def test_ratio_is_the_share_kept():
    indices = make_loop(data=loader(100), ratio=0.2).run().subset_indices
    assert (indices.shape, indices.dtype) == ((3, 20), torch.int64)


def test_seeds_and_streams_have_no_subset_in_common():
    designs = [drawn(100), drawn(100, seed=1), drawn(100).drawn_from(1)]
    assert len({tuple(design.members(subset)) for design in designs for subset in range(50)}) == 150


def test_runs_differ_even_if_the_factory_seeds_itself():
    def make_module():
        torch.manual_seed(1)
        return Toy()

    first, second = states(make_loop(make_module, num_subsets=1, runs_per_subset=2).run())
    assert not torch.equal(first["net.0.weight"], second["net.0.weight"])


@pytest.mark.parametrize("stack", [1, 3])
def test_subsets_come_from_the_samplers_rows_and_keep_the_loaders_settings(stack):
    batches = []

    def collate(rows):
        batches.append([int(x[0]) for x, _ in rows])
        return [*default_collate(rows), "text, so that no cache takes this function's place"]

    data = TensorDataset(torch.arange(300.0)[:, None].expand(300, 5), torch.zeros(300, dtype=torch.long))
    loop = make_loop(
        data=DataLoader(data, 16, sampler=range(100, 200), collate_fn=collate, drop_last=True), stack=stack
    )
    assert loop.recipe["data.size"] == 300
    batches.clear()
    indices = loop.run().subset_indices
    assert indices.shape == (3, 50) and indices.min() >= 100 and indices.max() < 200
    tried_out = {(100, 101), tuple(range(100, 116))}  # by the first model, once it is reloaded
    assert {tuple(batch) for batch in batches if 100 <= batch[0] < 200} - tried_out == {
        tuple(b.tolist()) for row in indices for b in row[:48].split(16)
    }


def test_each_fit_gets_fresh_callbacks_even_after_a_full_fit_used_them():
    def stopper():
        return EarlyStopping("val_loss", patience=2, min_delta=10)

    used = stopper()
    trained(Toy(), Blobs(), callbacks=[used])
    bank = make_loop(data=Blobs(), trainer={"max_epochs": 9, "callbacks": [used]}, stack="auto").run()
    assert [len(bank.history(*fit).losses) for fit in bank.fits] == [3, 3, 3]
    assert_same_bank(
        bank, make_loop(data=Blobs(), path="new", trainer={"max_epochs": 9, "callbacks": [stopper()]}, stack=3).run()
    )


def test_validation_and_side_shows_are_skipped_unless_monitored(tmp_path):
    class NeverValidated(Toy):
        def validation_step(self, batch, batch_idx):
            assert self.global_step == 1  # in the trial that shows it to change nothing

        def configure_callbacks(self):
            return ModelCheckpoint()

    class Marked(Callback):
        skip_in_subset_fits = True

        def on_train_start(self, trainer, pl_module):
            raise AssertionError

    bank = make_loop(NeverValidated, Blobs(), trainer={"callbacks": [LearningRateMonitor(), Marked()]}, stack=3).run()
    assert bank.stack == 3
    assert [path.name for path in tmp_path.iterdir()] == ["bank"]


def test_a_rerun_trains_only_what_is_missing_or_cut_short():
    bank = make_loop(num_subsets=4).run()
    before, kept = states(bank), stamps(bank)
    bank.paths[1].unlink()
    bank.paths[2].write_bytes(bank.paths[2].read_bytes()[:-9])
    with pytest.raises(InputError, match=r"subset 2 run 0.*Run the retraining again"):
        bank.state_dict(2, 0)
    progress = []
    make_loop(num_subsets=4).run(on_progress=lambda *counts: progress.append(counts))
    assert progress == [(3, 4), (4, 4)]
    assert [path for path, stamp in stamps(bank).items() if stamp != kept[path]] == bank.paths[1:3]
    torch.testing.assert_close(states(ModelBank("bank")), before, rtol=0, atol=0)


def test_a_rerun_reuses_the_recorded_stack_and_redoes_it_whole():
    noisy = partial(Toy, make_net=lambda: torch.nn.Sequential(torch.nn.Dropout(), smooth_net()))
    bank = make_loop(noisy, num_subsets=6, stack=3).run()
    before, kept = states(bank), stamps(bank)
    bank.paths[4].unlink()
    assert make_loop(noisy, num_subsets=6, stack="auto").run().stack == 3
    assert [path for path, stamp in stamps(bank).items() if stamp != kept[path]] == [bank.paths[4]]
    torch.testing.assert_close(states(bank), before, rtol=0, atol=0)


class Fragile(Toy):
    """Goes wrong on the subset whose first rows are in the file `poison`."""

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        if Path("poison").exists():
            kind, value = json.loads(Path("poison").read_text())
            hit = (batch[0].sum() - value).abs() < 1e-4
            if kind == "raises" and hit:
                raise ValueError("bad luck")
            if kind == "dies" and hit:
                os._exit(1)
            loss = loss * torch.where(hit, torch.nan, 1.0)
        return loss


def poison(kind, subset):
    rows = drawn(64).members(subset)[:8]
    Path("poison").write_text(json.dumps([kind, blobs().tensors[0][rows].sum().item()]))


@pytest.mark.parametrize("stack", [1, 4])
@pytest.mark.parametrize(("kind", "reason"), [("raises", "bad luck"), ("diverges", "diverged")])
def test_a_failing_subset_is_named_and_costs_only_itself(kind, reason, stack):
    loop = make_loop(Fragile, loader(), num_subsets=8, stack=stack)
    poison(kind, 3)
    with pytest.raises(RetrainError, match=rf"subset 3 run 0: .*{reason}(.|\n)*7 of 8 models"):
        loop.run()
    kept = stamps(ModelBank("bank"))
    assert len(kept) == 7
    Path("poison").unlink()
    bank = loop.run()
    assert kept.items() < stamps(bank).items()
    assert_same_bank(bank, make_loop(Fragile, loader(), "undisturbed", num_subsets=8, stack=stack).run(), 1e-6)


def test_a_folder_where_every_fit_failed_takes_a_corrected_recipe():
    with pytest.raises(RetrainError, match="10 fits failed"):
        make_loop(partial(Toy, lr=float("inf")), num_subsets=40).run()
    assert len(states(make_loop().run())) == 3


def relabelled():
    data = blobs()
    data.tensors[1][17] = (data.tensors[1][17] + 1) % 3
    return DataLoader(data, 8, shuffle=True)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"make_module": partial(Toy, lr=0.2)}, "optimizer.0.lr: 0.1 in the bank, 0.2 now"),
        ({"trainer": {"max_epochs": 3}}, "trainer.max_epochs: 2 in the bank, 3 now"),
        ({"seed": 1}, "seed: 0 in the bank, 1 now"),
        ({"ratio": 0.25}, "ratio: 0.5 in the bank, 0.25 now"),
        ({"data": loader(batch_size=4, shuffle=True)}, "data.batch_size: 8 in the bank, 4 now"),
        ({"data": relabelled()}, "data.fingerprint"),
        ({"make_module": partial(Toy, make_net=lambda: smooth_net().append(torch.nn.Dropout()))}, "layers"),
    ],
)
def test_another_recipe_is_refused_with_the_difference(change, shown):
    kept = stamps(make_loop().run())
    with pytest.raises(InputError, match=shown):
        make_loop(**change).run()
    assert stamps(ModelBank("bank")) == kept


def test_a_bank_grows_and_opens_in_part():
    make_loop(num_subsets=2).run()
    grown = make_loop(num_subsets=3, runs_per_subset=2).run()
    assert_same_bank(grown, make_loop(path="at once", num_subsets=3, runs_per_subset=2).run())
    assert (len(make_loop(num_subsets=2).run().paths), len(ModelBank("bank").paths)) == (2, 6)


@pytest.mark.parametrize("source", ["torch", "numpy", "python", "own generator"])
@pytest.mark.parametrize("stack", [1, 3])
def test_a_random_augmentation_stays_random(source, stack):
    draws, own = [], np.random.default_rng()
    draw = {"torch": lambda: torch.rand(()).item(), "numpy": np.random.rand, "python": random.random}.get(
        source, own.random
    )

    class Augmented(Dataset):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            draws.append(draw())
            return torch.full((5,), draws[-1]), index % 3

    loop, again = (make_loop(data=DataLoader(Augmented(), 4), stack=stack, runs_per_subset=3) for _ in range(2))
    assert loop.recipe == again.recipe
    draws.clear()
    assert loop.run().stack == stack
    assert len(set(draws)) >= 3 * 2 * 8  # each of a subset's three runs reads its 8 samples in two epochs


def test_the_callers_process_is_left_as_it_was():
    def state():
        torch_state = (
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.are_deterministic_algorithms_enabled(),
        )
        return torch_state, random.getstate(), dict(os.environ), (torch.tensor(1e-40) * 2).item()

    before = state()
    make_loop(trainer={"deterministic": True}, stack=3).run()
    assert state() == before


@pytest.mark.parametrize("stack", [1, 3])
def test_the_older_namespace_gives_the_same_bank(stack):
    methods = {name: vars(Toy)[name] for name in ("forward", "training_step", "configure_optimizers")}

    def make_module():
        module = type("Old", (pytorch_lightning.LightningModule,), methods)()
        module.lr, module.net = 0.1, smooth_net()
        return module

    bank = make_loop(make_module, make_trainer=partial(pytorch_lightning.Trainer, max_epochs=2), stack=stack).run()
    assert_same_bank(bank, make_loop(path="new", stack=stack).run())
    assert ground_truth(bank, make_module(), loader(5)).values.shape == (3, 1, 5)


SHARED = smooth_net()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"ratio": bad}, "ratio must lie between 0 and 1") for bad in (0, 1, 50, -0.5, float("nan"), "half")],
        ({"ratio": 0.001}, "keeps none of the 64"),
        ({"num_subsets": 0}, "num_subsets must be a whole number"),
        ({"runs_per_subset": 1.5}, "runs_per_subset must be"),
        ({"seed": -1}, "seed must be"),
        ({"stack": "big"}, "stack, unless 'auto'"),
        ({"stack": {"extra": 0}}, "stack, unless 'auto'"),
        ({"stack": {"extras": 2}}, "bank, extra, proof, not 'extras'"),
        ({"devices": 0}, "devices"),
        ({"make_module": Toy()}, "fresh module"),
        ({"make_module": smooth_net}, "must be a LightningModule"),
        ({"make_module": partial(Toy, make_net=lambda: SHARED)}, "share weights"),
        ({"make_trainer": lambda: Trainer()}, "partial"),
        ({"data": blobs()}, "Wrap a dataset"),
        ({"data": loader(batch_size=40, drop_last=True)}, "less than one batch"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message):
    with pytest.raises(InputError, match=message):
        make_loop(**options).run()
    assert not Path("bank").exists()


def test_a_bank_from_a_later_release_or_no_bank_is_refused():
    manifest = make_loop().run().path / "manifest.json"
    manifest.write_text(manifest.read_text().replace("bank/1", "bank/99"))
    with pytest.raises(InputError, match="Upgrade lit_attrib"):
        ModelBank("bank")
    with pytest.raises(InputError, match="not a model bank"):
        ModelBank(".")
