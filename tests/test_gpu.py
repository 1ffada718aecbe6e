"""What only a real GPU can show."""

from functools import partial

import pytest
import torch

from lit_attrib import attribute, ground_truth
from tests.retrain.test_stack import both_ways, convolutional, toy, wide
from tests.toys import Toy, assert_same_bank, loader, make_loop, trained

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]
gpu_loop = partial(make_loop, accelerator="gpu")


@pytest.mark.parametrize("make_net", [convolutional, wide])
def test_a_stack_equals_its_plain_twins(make_net):
    stacked, plain = both_ways(make_module=toy(make_net), accelerator="gpu")
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, plain, tolerance=1e-8)


def test_workers_on_every_gpu_give_the_bank_of_one():
    options = {"num_subsets": 8, "stack": 2}
    assert_same_bank(
        gpu_loop(devices="auto", workers_per_gpu=2, **options).run(), gpu_loop(path="one", **options).run()
    )


def test_batches_are_on_the_gpu_before_lightning_moves_them(monkeypatch):
    from lit_attrib.retrain.data import TrainingData

    loop, seen, gather = gpu_loop(), set(), TrainingData.gather
    assert loop.recipe  # the survey runs on the CPU
    monkeypatch.setattr(TrainingData, "gather", lambda *args: seen.add(args[2].device.type) or gather(*args))
    loop.run()
    assert seen == {"cuda"}


@pytest.mark.parametrize(("precision", "stack"), [("bf16-mixed", 3), ("16-mixed", 1)])
def test_mixed_precision_stays_close_to_full(precision, stack):
    mixed = gpu_loop(stack=3, trainer={"precision": precision}).run()
    assert mixed.history(0).stack == stack
    assert_same_bank(mixed, gpu_loop(path="full").run(), tolerance=0.1)


def test_auto_stacks_and_leaves_no_memory_behind():
    gpu_loop(path="warm").run()  # cuBLAS keeps a workspace
    before = torch.cuda.memory_allocated()
    assert gpu_loop(num_subsets=300, stack="auto").run().stack >= 64
    assert torch.cuda.memory_allocated() < before + 2**20


def test_running_out_of_memory_halves_the_stack():
    class Hungry(Toy):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) + 0 * batch[0][0, 0].repeat(2**25).sum()  # 128 MB a copy

    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        assert 1 < gpu_loop(Hungry, num_subsets=16, stack=16).run().history(0).stack < 16
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_ground_truth_is_that_of_the_cpu():
    bank = make_loop().run()
    values = (ground_truth(bank, Toy(), loader(9, seed=1), accelerator=kind).values for kind in ("gpu", "cpu"))
    torch.testing.assert_close(*values, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["grad_dot", "influence", "trak"])
def test_scores_are_those_of_the_cpu(method):
    module = trained(Toy(), loader())
    ours, expected = (attribute(method, module, loader(), loader(9, seed=1), device=d).values for d in ("cuda", "cpu"))
    assert (ours - expected).norm() < 1e-2 * expected.norm()
