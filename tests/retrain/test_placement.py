"""Which device or shard gets which fit. No GPU is needed."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.accelerators import MPSAccelerator
from torch import nn

from lit_attrib import RayExecutor, SlurmExecutor, ground_truth
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.retrain.designs import Shard
from lit_attrib.retrain.devices import Devices, memory_of, named_device, seen_alone
from lit_attrib.retrain.engines.stack import engine
from lit_attrib.retrain.engines.stack.check import Trial
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.executors.on_ray import _placement, _Worker
from lit_attrib.retrain.job import WorkerSlot, packed
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.storage.bank import Fit
from lit_attrib.storage.files import atomic_write
from tests.retrain.test_loop import Fragile, poison
from tests.run.conftest import run as run
from tests.toys import Toy, assert_same_bank, loader, make_loop, smooth_net


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-abc,7")


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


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
    ("inherited", "expected"),
    [
        ({}, "012"),
        ({"HIP": "4,2,6"}, "426"),
        ({"CUDA": "4,2,6"}, "426"),
        ({"HIP": "4,2,6", "CUDA": "0,1,2"}, "426"),
        ({"ROCR": "4,2,6"}, "012"),
        ({"ROCR": "3,4,5,6", "HIP": "3,0,1"}, "301"),
    ],
)
def test_each_worker_sees_its_own_amd_gpu_alone(inherited, expected, three_gpus, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(os, "environ", {f"{name}_VISIBLE_DEVICES": mask for name, mask in inherited.items()})
    for device, own in zip(Devices().slots(), expected, strict=True):
        assert seen_alone(device)[1] == {"HIP_VISIBLE_DEVICES": own, "CUDA_VISIBLE_DEVICES": own}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["auto"], ["mps:0"]),
        ([1, "gpu"], ["mps:0"]),
        ([[0], "mps"], ["mps:0"]),
        (["auto", "mps", 1, 3], ["mps:0"] * 3),
        ([1, "cpu"], ["cpu"]),
        ([4], ["cpu"] * 4),
    ],
)
def test_a_macs_workers_share_its_one_gpu(options, expected, mac):
    slots = Devices.parse(*options).slots()
    assert [seen_alone(device) for device in slots] == [(torch.device(name), {}) for name in expected]
    assert 0 < memory_of(slots[0]) < psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("options", "message"),
    [([2, "mps"], "a Mac has one"), ([[1]], "a Mac has one"), (["auto", "cuda"], "no GPU 0: 0 are visible")],
)
def test_a_mac_refuses_the_gpus_that_it_lacks(options, message, mac):
    with pytest.raises(InputError, match=message):
        Devices.parse(*options).gpus()


def test_a_run_hands_the_trainers_mps_to_the_retraining(mac, run, monkeypatch):
    def start(self, work, devices):
        raise InputError(f"Training on {devices.slots()[0]}.")

    monkeypatch.setattr(LocalExecutor, "start", start)
    with pytest.raises(SystemExit, match="Training on mps:0"):
        run("stages=retrain data.train_size=64 trainer.accelerator=mps retrain.devices=auto retrain.dir=bank")


def test_a_named_device_needs_no_float64(monkeypatch):
    def empty_on_mps(*size, dtype, device):
        if dtype == torch.float64:
            raise TypeError("MPS has no float64")
        return SimpleNamespace(device=torch.device(device, 0))

    monkeypatch.setattr(torch, "empty", empty_on_mps)
    assert named_device("mps") == torch.device("mps:0")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "hpu", 0.5])
def test_a_named_device_must_be_there(name):
    with pytest.raises(InputError, match=f"The device {name!r} cannot be used"):
        named_device(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 4}, "no GPU 3: 3 are visible under CUDA_VISIBLE_DEVICES=5"),
        ({"devices": [0, 3]}, "no GPU 3"),
        ({"accelerator": "mps"}, "needs a Mac with Apple silicon"),
        ({"accelerator": "tpu"}, "accelerator must be.*mps"),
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
def test_ray_workers_ask_for_their_share(options, needs, workers):
    placement = _placement(Devices.parse(*options), [{"CPU": 8, "GPU": 1}, {"CPU": 4, "GPU": 2}, {"CPU": 16}])
    assert (tuple(placement.needs.values()), placement.workers) == (needs, workers)


@pytest.mark.parametrize(("machine", "expected"), [("mac", "mps:0"), ("three_gpus", "cuda:0")])
def test_a_ray_worker_trains_on_the_kind_of_gpu_that_its_node_has(machine, expected, request):
    request.getfixturevalue(machine)
    worker = _Worker()
    worker.load(packed((SimpleNamespace(run=lambda *arguments: arguments[-1]), {}, Devices(count=1))))
    assert worker.train(set(), [], False, 0) == (torch.device(expected), {})


def test_held_data_is_gathered_on_the_device():
    retrainer = make_loop().retrainer
    subset = retrainer.setup.engine.loader(retrainer.design.assignment(Fit(0, 0)))
    subset.hold_on(torch.device("meta"))
    assert [(x.device.type, x.shape, y.device.type) for x, y in subset] == [("meta", (8, 5), "meta")] * 4


@pytest.mark.parametrize("hook", [None, "on_before_batch_transfer"])
def test_a_hook_for_cpu_batches_keeps_the_data_there(hook, monkeypatch):
    held = []
    monkeypatch.setattr(SubsetLoader, "hold_on", lambda self, device: held.append(device))
    make_loop(type("Hooked", (Toy,), {hook: lambda self, batch, _: batch} if hook else {})).run()
    assert bool(held) == (hook is None)


@pytest.mark.parametrize(("sharing", "expected"), [(1, 256), (4, 64)])
def test_a_gpus_memory_bounds_the_stack(sharing, expected, monkeypatch):
    """A copy takes 1 MB of the 260 that may be used."""
    monkeypatch.setattr(engine, "check_against_plain_fit", lambda *_: Trial(10**6, shares_draws=False))
    monkeypatch.setattr(engine, "memory_of", lambda device: 260e6 / engine._GPU_SHARE)
    retrainer = make_loop(num_subsets=2048, stack="auto").retrainer
    slot = WorkerSlot(torch.device("cuda", 0), sharing, sharing)
    assert retrainer.job.stacked.size(retrainer.design, slot, None) == expected


def test_a_stack_that_runs_out_of_memory_is_halved_and_says_so(caplog, monkeypatch):
    loop, train = make_loop(num_subsets=7, stack=7), engine.StackedEngine.train

    def small_device(self, assignments, device):
        torch.empty(2**60 if len(assignments) > 3 else 1, dtype=torch.uint8)
        return train(self, assignments, device)

    monkeypatch.setattr(engine.StackedEngine, "train", small_device)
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
    tasks = [Shard(number, len(stacks)).groups(range(fits), agreed, stack) for number, stack in enumerate(stacks)]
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
