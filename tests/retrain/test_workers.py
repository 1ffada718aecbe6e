"""Real worker processes. Each takes seconds to start, so there are few of these."""

import gc
import multiprocessing
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from lit_attrib import ModelBank, ground_truth
from lit_attrib.exceptions import RetrainError
from lit_attrib.retrain.executors.worker import unpacked
from lit_attrib.retrain.job import packed
from lit_attrib.storage.bank_writer import BankWriter
from tests.retrain.test_loop import Fragile, poison
from tests.toys import Toy, assert_same_bank, loader, make_loop, smooth_net


def workers():
    return {child.pid for child in multiprocessing.active_children()}


@pytest.mark.parametrize("forked", [True, False])
def test_the_bank_does_not_depend_on_the_number_of_workers_and_they_stay_warm(forked, monkeypatch):
    if not forked:
        monkeypatch.setattr("lit_attrib.retrain.executors.local._can_fork", lambda: False)
    monkeypatch.setattr("lit_attrib.datamodeling.outputs._WORTH_SENDING", 0)
    gc.collect()  # the loops of other tests, and with them their workers
    noisy = partial(Toy, make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))
    loops = [make_loop(noisy, path=f"bank{n}", num_subsets=6, runs_per_subset=2, stack=5, devices=n) for n in (1, 2)]
    one, two = (loop.run() for loop in loops)
    warm = workers()
    assert_same_bank(*(loop.extra_models(7) for loop in loops))
    torch.testing.assert_close(*(ground_truth(bank, noisy(), loader(20)).values for bank in (one, two)))
    assert len(warm) == 2 and workers() == warm
    loops[1].close()
    assert_same_bank(one, two)
    assert sorted(two.path.glob("subsets/*/run_*")) == two.paths
    assert [two.history(*fit).stack for fit in two.fits] == [5] * 10 + [2] * 2
    assert not workers()


def test_a_dead_worker_costs_only_its_fit():
    poison("dies", 3)
    with pytest.raises(RetrainError, match=r"subset 3 run 0: its worker process ended(.|\n)*7 of 8"):
        make_loop(Fragile, loader(), num_subsets=8, devices=2).run()
    Path("poison").unlink()
    assert_same_bank(
        make_loop(Fragile, loader(), num_subsets=8).run(), make_loop(Fragile, loader(), "whole", num_subsets=8).run()
    )


def claim(barrier, stack, found):
    barrier.wait()
    found.put(
        BankWriter(Path("bank"), {"seed": 0}).claim(train_size=9, num_subsets=2, runs_per_subset=1, stack=stack).stack
    )


def test_four_processes_on_one_empty_folder_agree_on_one_manifest():
    context = multiprocessing.get_context("fork")
    barrier, found = context.Barrier(4), context.SimpleQueue()
    processes = [context.Process(target=claim, args=(barrier, stack, found)) for stack in (2, 3, 4, 5)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert {found.get() for _ in processes} == {ModelBank("bank").stack}
    assert [path.name for path in Path("bank").iterdir()] == ["manifest.json"]


class NeedsFloat64(Toy):
    def on_train_start(self):
        assert self.net[0].weight.dtype == torch.float64 and torch.get_float32_matmul_precision() == "high"


def test_a_scripts_torch_settings_reach_a_worker():
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("high")
    try:
        retrainer = make_loop(NeedsFloat64).retrainer
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
    fits, bank = retrainer.design.fits, BankWriter(Path("bank"), {})
    outcome = unpacked(packed(retrainer.job)).run(
        bank, list(map(retrainer.design.assignment, fits)), False, torch.inf, torch.device("cpu")
    )
    assert outcome.finished == fits and torch.get_default_dtype() == torch.float32
