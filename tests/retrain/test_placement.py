"""Which device or shard gets which fit. No GPU is needed."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lit_attrib import RayExecutor, SlurmExecutor, ground_truth
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.retrain.devices import Devices, seen_alone
from lit_attrib.retrain.engines.stack import choice
from lit_attrib.retrain.executors.on_ray import _placement
from lit_attrib.retrain.job import WorkerSlot
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.shards import Shard
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.files import atomic_write
from tests.retrain.test_loop import Fragile, poison
from tests.toys import Toy, assert_same_bank, loader, make_loop, smooth_net


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-abc,7")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["auto"], ["5", "GPU-abc", "7"]),
        ([2], ["5", "GPU-abc"]),
        ([[2, 0], "gpu", 1, 2], ["7", "5", "7", "5"]),
        ([2, "cpu"], [None, None]),
    ],
)
def test_each_worker_sees_its_own_gpu_alone(options, expected, three_gpus):
    alone = [seen_alone(device) for device in Devices.parse(*options).slots()]
    assert [variables.get("CUDA_VISIBLE_DEVICES") for _, variables in alone] == expected
    assert {str(device) for device, _ in alone} == {"cuda:0" if expected[0] else "cpu"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 4}, "no GPU 3: 3 are visible under CUDA_VISIBLE_DEVICES=5"),
        ({"devices": [0, 3]}, "no GPU 3"),
        ({"devices": [1, 1]}, "each once"),
        ({"devices": []}, "each once"),
        ({"devices": [-1]}, "at least 0"),
        ({"devices": [0], "accelerator": "cpu"}, "number for CPU workers"),
        ({"devices": "0,1"}, "unless 'auto' or a list"),
        ({"workers_per_gpu": 0}, "workers_per_gpu must be"),
        ({"shard": "2/2"}, "from 0 to n - 1"),
        ({"shard": 0.5}, "'i/n'"),
        ({"executor": "ray"}, r"RayExecutor\(...\)"),
        ({"executor": RayExecutor(), "devices": [0]}, "Ray chooses the GPUs"),
        ({"executor": RayExecutor()}, r"pip install '.\[ray\]'"),
        ({"executor": SlurmExecutor()}, r"pip install '.\[slurm\]'"),
    ],
)
def test_what_cannot_run_is_refused_at_once(options, message, three_gpus, monkeypatch):
    for extra in ("ray", "submitit"):
        monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InputError, match=message):
        make_loop(**{"accelerator": "auto"} | options)


@pytest.mark.parametrize(
    ("options", "needs", "workers"),
    [
        (["auto"], (1, 1), 3),
        (["auto", "auto", 1, 3], (1, 0.3333), 3 + 4),  # the second node has too few cores for six
        ([2, "gpu", 1, 2], (1, 0.5), 4),
        (["auto", "cpu", 3], (3, 0), 2 + 1 + 5),
    ],
)
def test_ray_tasks_ask_for_their_share(options, needs, workers):
    asked, seat = _placement(Devices.parse(*options), [{"CPU": 8, "GPU": 1}, {"CPU": 4, "GPU": 2}, {"CPU": 16}])
    assert (tuple(asked.values()), seat.workers) == (needs, workers)


def test_held_data_is_gathered_on_the_device():
    fitter = make_loop()._survey.fitter
    subset = fitter.loader(Fit(0, 0))
    subset.hold_on(torch.device("meta"))
    assert [(x.device.type, x.shape, y.device.type) for x, y in subset] == [("meta", (8, 5), "meta")] * 4


@pytest.mark.parametrize("hook", [None, "on_before_batch_transfer"])
def test_a_hook_for_cpu_batches_keeps_the_data_there(hook, monkeypatch):
    held = []
    monkeypatch.setattr(SubsetLoader, "hold_on", lambda self, device: held.append(device))
    make_loop(type("Hooked", (Toy,), {hook: lambda self, batch, _: batch} if hook else {})).run()
    assert bool(held) == (hook is None)


@pytest.mark.parametrize(("sharing", "limit", "expected"), [(1, 999, 256), (4, 999, 64), (1, 20, 16)])
def test_a_gpus_free_memory_bounds_the_stack(sharing, limit, expected, monkeypatch):
    """A copy takes 1 MB of 400, or the allocator gives up at `limit` copies."""
    sizes = []

    def seconds(fitter, fits, device):
        sizes.append(len(fits))
        if len(fits) > limit:
            raise torch.OutOfMemoryError
        return 1e-3

    monkeypatch.setattr(choice, "_seconds_per_step", seconds)
    monkeypatch.setattr(choice, "check_against_plain_fits", lambda *_: None)
    answers = {"mem_get_info": lambda: (400e6, 900e6), "max_memory_allocated": lambda: sizes[-1] * 1e6}
    for name, answer in (answers | {"memory_allocated": int, "reset_peak_memory_stats": int}).items():
        monkeypatch.setattr(torch.cuda, name, lambda device, answer=answer: answer())
    job = make_loop(num_subsets=2048, stack="auto")._work.job
    assert job.choose_stack(WorkerSlot(torch.device("cuda", 0), sharing, sharing), None) == expected


def test_a_stack_that_runs_out_of_memory_is_halved_and_says_so(caplog):
    loop = make_loop(num_subsets=7, stack=7)
    fit_stack = loop._work.job.fit_stack

    def small_device(fits, device):
        torch.empty(2**60 if len(fits) > 3 else 1, dtype=torch.uint8)
        return fit_stack(fits, device)

    loop._work = replace(loop._work, job=replace(loop._work.job, fit_stack=small_device))
    bank = loop.run()
    assert [bank.history(*fit).stack for fit in bank.fits] == [3, 3, 3, 2, 2, 2, 2]
    assert caplog.text.count("halved for lack of memory") == 1
    assert_same_bank(bank, make_loop(path="plain", num_subsets=7).run(), tolerance=1e-5)


def test_ground_truth_shared_between_devices_is_that_of_one(monkeypatch):
    bank = make_loop(num_subsets=9, stack=9).run()
    alone = ground_truth(bank, Toy(), loader(20, seed=1))
    monkeypatch.setattr(Devices, "gpus", lambda self: [torch.device("cpu")] * 3)
    assert torch.equal(ground_truth(bank, Toy(), loader(20, seed=1)).values, alone.values)


@given(st.integers(1, 40), st.integers(1, 9), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_shards_cover_each_fit_once_whatever_each_can_stack(fits, agreed, stacks):
    tasks = [Shard(number, len(stacks)).tasks(range(fits), agreed, stack) for number, stack in enumerate(stacks)]
    assert sorted(fit for own in tasks for task in own for fit in task) == list(range(fits))


@pytest.mark.parametrize("stack", [1, 2])
def test_two_shards_give_the_whole_bank_and_no_duplicates(stack):
    def loop(path, **options):
        noisy = lambda: Toy(make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))  # noqa: E731
        return make_loop(noisy, path=path, num_subsets=6, stack=stack, **options)

    progress = []
    for shard in ("1/2", "0/2"):
        bank = loop("bank", shard=shard).run(on_progress=lambda *counts: progress.append(counts))
    assert sum(done == total for done, total in progress) == 2 and len(progress) == 6 // stack
    assert sorted(bank.path.rglob("run_*")) == bank.paths
    assert_same_bank(bank, loop("whole").run())


def test_a_shard_spares_what_the_others_are_writing():
    poison("raises", 0)
    with pytest.raises(RetrainError):
        make_loop(Fragile, loader(), num_subsets=2, shard="0/2").run()
    assert Path("bank/manifest.json").exists()
    with atomic_write("bank/subsets/00000/run_0.safetensors") as live:
        live.touch()
        dead = Path("bank/subsets/00001/.draft-dead/run_0.safetensors")
        dead.parent.mkdir()
        dead.touch()
        make_loop(Fragile, loader(), num_subsets=2, shard="1/2").run()
        assert live.exists() and not dead.parent.exists()
    assert Path("bank/subsets/00000/run_0.safetensors").exists() and not list(Path("bank").rglob(".*"))
