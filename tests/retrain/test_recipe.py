"""What changes the models changes the recipe, and nothing else does."""

from argparse import Namespace
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, GradientAccumulationScheduler, StochasticWeightAveraging
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset, random_split

from lit_attrib import attribute, ground_truth, retrain_subset
from lit_attrib.exceptions import InputError
from tests.toys import Blobs, Toy, blobs, loader, make_loop, trained


def with_attribute(value):
    def make_module():
        module = Toy()
        module.setting = value
        return module

    return {"make_module": make_module}


class Jittered(Dataset):
    def __init__(self, scale):
        self.x, self.rng = scale * blobs().tensors[0], np.random.default_rng()

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return self.x[index] + self.rng.normal(), 0


SETTINGS = {
    "dict": lambda n: with_attribute({"smoothing": n / 10}),
    "namespace": lambda n: with_attribute(Namespace(smoothing=n / 10)),
    "tensor": lambda n: with_attribute(torch.full((3,), n)),
    "function": lambda n: with_attribute([None, F.relu, F.gelu][n]),
    "heads": lambda n: {"make_module": lambda: Toy(make_net=partial(nn.TransformerEncoderLayer, 4, n, 4))},
    "accumulation": lambda n: {"trainer": {"callbacks": [GradientAccumulationScheduler({0: n})]}},
    "averaging": lambda n: {"trainer": {"callbacks": [StochasticWeightAveraging(n / 10)]}},
    "make_loader": lambda n: {"make_loader": lambda rows: DataLoader(Subset(blobs(), rows), 4 * n)},
    "data under its own generator": lambda n: {"data": DataLoader(Jittered(n), 8)},
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_changed_setting_is_another_recipe(kind):
    first, again, second = (make_loop(**SETTINGS[kind](n)).recipe for n in (1, 1, 2))
    assert first == again != second


def test_a_callbacks_state_is_no_part_of_the_recipe():
    stopper = EarlyStopping("val_loss", patience=1, min_delta=9)
    loop = partial(make_loop, data=Blobs(), trainer={"callbacks": [stopper]})
    before = loop().recipe
    trained(Toy(), Blobs(), callbacks=[stopper])
    assert loop().recipe == before


def test_a_training_functions_config_counts_and_its_counters_do_not():
    config, calls = {"lr": 0.1, "note": 1}, 0

    def train(loader):
        nonlocal calls
        calls += 1
        return nn.Dropout(config["lr"])

    run = partial(retrain_subset, train, "bank", retrain_num=2, expectation_sample=1, dataloader=loader(), devices=1)
    run()
    config["note"] = 2
    run()
    assert calls == 2
    config["lr"] = 0.2
    with pytest.raises(InputError, match=r"config\.lr: 0\.1 in the bank, 0\.2 now"):
        run()


class Unseeded(Blobs):
    def setup(self, stage):
        self.train, self.held_out = random_split(blobs(80), [64, 16])


def test_the_split_of_the_full_fit_is_kept():
    data = Unseeded()
    module, split = trained(Toy(), data, 1), data.train.indices
    loop = make_loop(data=data)
    ground_truth(loop.run(), Toy(), data)
    attribute("grad_dot", module, data, data, loop=loop)
    assert data.train.indices == split


def test_data_that_was_split_anew_after_the_bank_is_refused():
    data = Unseeded()
    loop = make_loop(data=data)
    bank, module = loop.run(), trained(Toy(), data, 1)
    with pytest.raises(InputError, match="split differently"):
        attribute("grad_dot", module, data, data, loop=loop)
    with pytest.raises(InputError, match="split differently"):
        ground_truth(bank, Toy(), data)


def test_samples_of_different_shapes_at_batch_size_one():
    samples = [(torch.randn(1 + index % 4, 5), index % 3) for index in range(12)]
    pooled = type("Pooled", (Toy,), {"forward": lambda self, x: self.net(x.mean(dim=1))})
    assert len(make_loop(pooled, DataLoader(samples), stack="auto").run().history(2).losses) == 2


def test_validation_on_request():
    reads = {"on_train_epoch_end": lambda self: self.trainer.callback_metrics["val_loss"].item()}
    assert make_loop(type("Reads", (Toy,), reads), Blobs(), validate=True, stack=3).run().stack == 1
