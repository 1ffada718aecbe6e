"""Paired designs: fits that differ only in the samples that they lack."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler

from lit_attrib import ModelBank
from lit_attrib.exceptions import InputError
from lit_attrib.retrain.pairing import DropoutByRow
from lit_attrib.storage.model_file import read_own
from tests.toys import Toy, assert_same_bank, blobs, loader, make_loop


def keys(rows, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(-(2**31), 2**31, rows, dtype=np.int32))


def dropping():
    return nn.Sequential(nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 3))


class Jittered(Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return torch.randn(5), index % 3, index


def test_the_other_rows_keep_their_batches_augmentation_and_dropout():
    seen = []

    class Watching(Toy):
        def on_train_start(self):
            seen.append([self.net[0].weight.detach().clone()])

        def training_step(self, batch, batch_idx):
            seen[-1].append((batch[2], F.dropout(batch[0], 0.5)))
            return super().training_step(batch, batch_idx)

    data = DataLoader(Jittered(), 6, shuffle=True)
    make_loop(Watching, data, subsets=[range(20), range(3, 20)], paired=True, runs_per_subset=2).run()
    (start, *whole), (other_start, *other_run), (same_start, *lacking), _ = seen[-4:]
    assert torch.equal(start, same_start) and not torch.equal(start, other_start)
    assert len(whole) == 8 and not torch.equal(whole[0][0], other_run[0][0])
    for (indices, inputs), (left, inputs_left) in zip(whole, lacking, strict=True):
        assert torch.equal(indices[indices >= 3], left) and torch.equal(inputs[indices >= 3], inputs_left)


@pytest.mark.parametrize("batch_size", [8, 2])  # of two, one row is too few for batch norm
def test_a_stack_trains_the_models_of_plain_fits(batch_size):
    options = {"ratio": 0.8, "paired": True, "runs_per_subset": 2, "trainer": {"max_epochs": 2, "precision": "64-true"}}
    loops = partial(make_loop, partial(Toy, 0.05, dropping), loader(20, batch_size=batch_size, shuffle=True), **options)
    stacked = loops(path="stacked", stack=6).run()
    assert stacked.history(0).stack == 6
    assert_same_bank(stacked, loops().run(), 1e-9)


@pytest.mark.parametrize("noise", [nn.AlphaDropout(), lambda x: x + torch.rand_like(x)])
def test_a_step_that_draws_other_random_numbers_gets_plain_fits_that_share_them(noise):
    class Noisy(Toy):
        def forward(self, x):
            return self.net(noise(x))

    loop = make_loop(Noisy, loader(16), stack=2)
    loop.run()  # that its own fits can be stacked says nothing about paired ones
    bank = loop.retrainer.train_paired([np.arange(16)] * 2, "Twins")
    assert bank.history(0).stack == 1
    torch.testing.assert_close(bank.state_dict(0), bank.state_dict(1), atol=0, rtol=0)


def test_workers_and_shards_train_the_same_paired_bank():
    loops = partial(make_loop, partial(Toy, 0.05, dropping), loader(6), subsets="leave_one_out", stack=3)
    alone, workers = loops().run(), loops(path="workers", devices=2)
    assert_same_bank(workers.run(), alone)
    workers.close()
    assert_same_bank([loops(path="shards", shard=f"{part}/2").run() for part in range(2)][-1], alone)


def test_leaving_out_a_batchs_only_row_is_a_step_without_gradient():
    data = loader(5, batch_size=1)
    make_module = partial(Toy, 0.1, partial(nn.Linear, 5, 3))
    loop = make_loop(make_module, data, subsets="leave_one_out", stack="auto", trainer={"max_epochs": 1})
    bank, engine = loop.run(), loop.retrainer.setup.engine
    for lacking in range(5):
        module = engine.module(loop.retrainer.design.assignment(bank.fits[0]))
        optimizer = module.configure_optimizers()
        for batch in (batch for index, batch in enumerate(data) if index != lacking):
            module.training_step(batch, 0).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.testing.assert_close(bank.state_dict(lacking), module.state_dict())


def test_a_bank_stores_only_what_each_subset_lacks():
    rows = [1, 3, 4, 8, 9, 12]
    bank = make_loop(data=DataLoader(blobs(16), 4, sampler=SubsetRandomSampler(rows)), subsets="leave_one_out").run()
    assert ModelBank("bank").subset_indices.tolist() == [[row for row in rows if row != gone] for gone in rows]
    assert [one.numel() for one in read_own(bank.paths[2].with_name("indices.safetensors"))[0].values()] == [1]
    assert json.loads((bank.path / "manifest.json").read_text())["format"] == "lit_attrib.bank/2"


def test_extra_models_of_a_paired_loop_have_seeds_of_their_own():
    extra = make_loop(partial(Toy, 0.0), ratio=0.9, paired=True).extra_models(2)
    assert not torch.equal(extra.state_dict(0)["net.0.weight"], extra.state_dict(1)["net.0.weight"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subsets": "leave-one-out"}, "leave_one_out"),
        ({"paired": "yes"}, "True or False"),
        ({"paired": True, "make_loader": print}, "make_loader draws its own"),
        ({"paired": True, "subsets": [[2, 2, 3]]}, "repeats a sample"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        make_loop(**options).run()


@given(st.floats(0.05, 0.95), st.integers(0, 100))
def test_masks_drop_their_share_and_are_independent(share, seed):
    with DropoutByRow(keys(64, seed)):
        first, second = (F.dropout(torch.ones(64, 16, 32), share) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(share, abs=0.015) and first.max() == pytest.approx(
        1 / (1 - share)
    )
    for other in (second, *(first.roll(1, axis) for axis in range(3))):
        assert np.corrcoef(first.flatten(), other.flatten())[0, 1] == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_transformers_row_is_the_same_in_a_smaller_and_shorter_batch(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.3, batch_first=batch_first)
    inputs, own = torch.randn(4, 7, 8), keys(4)

    def outputs(rows, length):
        given, mask = inputs[rows, :length], nn.Transformer.generate_square_subsequent_mask(length)
        with DropoutByRow(own[rows]):
            found = layer(given if batch_first else given.transpose(0, 1), mask)
            weights = layer.self_attn(*[given if batch_first else given.transpose(0, 1)] * 3, attn_mask=mask)[1]
        return found if batch_first else found.transpose(0, 1), weights

    (whole, weights), (part, own_weights) = outputs([0, 1, 2, 3], 7), outputs([0, 2, 3], 5)
    torch.testing.assert_close((whole[[0, 2, 3], :5], weights[[0, 2, 3], :5, :5]), (part, own_weights))


@pytest.mark.parametrize("options", [{"is_causal": True, "scale": 0.2}, {"attn_mask": torch.ones(5, 5).tril(-1) > 0}])
def test_attention_is_torchs_own_when_nothing_is_dropped(options):
    query, (key, value) = torch.randn(3, 4, 5, 6), torch.randn(2, 3, 2, 5, 6)
    attend = partial(F.scaled_dot_product_attention, query, key, value, enable_gqa=True, **options)
    with DropoutByRow(keys(3)):
        ours = attend(dropout_p=1e-9)
    torch.testing.assert_close(ours, attend())


def test_a_checkpointed_block_gets_the_gradient_of_its_own_masks():
    inputs = torch.ones(4, 50, requires_grad=True)
    with DropoutByRow(keys(4)):
        outputs = checkpoint(nn.Dropout(0.5), inputs, use_reentrant=True)
    outputs.sum().backward()
    assert torch.equal(inputs.grad, outputs)
