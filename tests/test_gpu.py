"""What only a real GPU can show. They run on CUDA, or on Apple's GPU."""

from contextlib import closing
from functools import partial

import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn

from lit_attrib import Diagnostics, attribute, ground_truth
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.devices import Devices, memory_of
from tests.retrain.test_stack import both_ways, convolutional, normed, toy, wide
from tests.toys import QUIET, Toy, assert_same_bank, loader, make_loop, smooth_net, trained

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]
gpu_loop = partial(make_loop, accelerator="gpu")
GPU = Devices().slots()[0]
needs_cuda = pytest.mark.skipif(GPU.type != "cuda", reason="needs CUDA")


@pytest.mark.skipif(GPU.type == "mps", reason="needs float64")
@pytest.mark.parametrize("make_net", [convolutional, wide])
def test_a_stack_equals_its_plain_twins(make_net):
    stacked, plain = both_ways(make_module=toy(make_net), accelerator="gpu")
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, plain, tolerance=1e-8)


def test_a_stack_with_batch_norm_is_kept_and_is_close_to_the_cpus_fits():
    stacked = gpu_loop(toy(normed), stack=3).run()
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, make_loop(toy(normed), path="cpu").run(), tolerance=1e-3)


def test_workers_on_every_gpu_give_the_bank_of_one():
    options = {"num_subsets": 8, "stack": 2}
    with closing(gpu_loop(devices="auto", workers_per_gpu=2, **options)) as loop:
        assert_same_bank(loop.run(), gpu_loop(path="one", **options).run())


def test_batches_are_on_the_gpu_before_lightning_moves_them(monkeypatch):
    loop, seen, gather = gpu_loop(), set(), TrainingData.gather
    assert loop.recipe  # whose first look at the training is on the CPU
    monkeypatch.setattr(TrainingData, "gather", lambda *args: seen.add(args[2].device.type) or gather(*args))
    loop.run()
    assert seen == {GPU.type}


@needs_cuda
@pytest.mark.parametrize(("precision", "stack"), [("bf16-mixed", 3), ("16-mixed", 1)])
def test_mixed_precision_stays_close_to_full(precision, stack):
    mixed = gpu_loop(stack=3, trainer={"precision": precision}).run()
    assert mixed.history(0).stack == stack
    assert_same_bank(mixed, gpu_loop(path="full").run(), tolerance=0.1)


def test_auto_trains_small_models_in_one_stack():
    assert gpu_loop(num_subsets=300, stack="auto").run().history(0).stack == 300


@needs_cuda
def test_a_bank_leaves_no_memory_behind():
    gpu_loop(path="warm", stack=3).run()  # cuBLAS keeps a workspace
    before = torch.cuda.memory_allocated()
    gpu_loop(num_subsets=300, stack="auto").run()
    assert torch.cuda.memory_allocated() < before + 2**20


@needs_cuda
def test_running_out_of_memory_halves_the_stack():
    class Hungry(Toy):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) + 0 * batch[0][0, 0].repeat(2**25).sum()  # 128 MB a copy

    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / memory_of(GPU))
    try:
        assert 1 < gpu_loop(Hungry, num_subsets=16, stack=16).run().history(0).stack < 16
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.usefixtures("no_pictures")
def test_diagnostics_leave_the_gpus_dropout_as_it_was():
    def weights(*callbacks):
        torch.manual_seed(0)
        module = Toy(make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))
        options = QUIET | {"accelerator": GPU.type, "devices": 1, "callbacks": list(callbacks)}
        Trainer(max_epochs=3, **options).fit(module, loader(), loader(16, seed=1))
        return module.state_dict()

    torch.testing.assert_close(weights(Diagnostics()), weights(), rtol=0, atol=0)


def test_ground_truth_is_that_of_the_cpu():
    bank = make_loop().run()
    values = (ground_truth(bank, Toy(), loader(9, seed=1), accelerator=kind).values for kind in ("gpu", "cpu"))
    torch.testing.assert_close(*values, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["grad_dot", "influence", "trak"])
def test_scores_are_those_of_the_cpu(method):
    module = trained(Toy(), loader())
    ours, expected = (attribute(method, module, loader(), loader(9, seed=1), device=d).values for d in (GPU, "cpu"))
    assert (ours - expected).norm() < 1e-2 * expected.norm()
