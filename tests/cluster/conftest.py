import fcntl
import shutil
import socket
import struct
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from torch import nn

from tests.toys import Toy, assert_same_bank, make_loop, smooth_net

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if {name for name, addresses in psutil.net_if_addrs().items() if name != "lo" and _has_ip(addresses)}:
        pytest.exit("These tests start Ray, and need a network namespace of their own. Run `make test-cluster`.", 2)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))


def _has_ip(addresses):
    return any(address.family in (socket.AF_INET, socket.AF_INET6) for address in addresses)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def noisy_loop(path, module=Toy, **options):
    """With dropout, so that equal banks mean equal stacks and seeds."""
    noisy = partial(module, make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))
    return make_loop(noisy, path=path, **{"num_subsets": 6, "runs_per_subset": 2, "stack": 2} | options)


@pytest.fixture(scope="session")
def local_bank(tmp_path_factory):
    return noisy_loop(tmp_path_factory.mktemp("local")).run()


def assert_pairs_alike(executor):
    loop = partial(noisy_loop, num_subsets=2, ratio=0.9, paired=True)
    assert_same_bank(loop("paired", executor=executor).run(), loop("paired here").run())


def assert_earns_checks(executor, local_bank, monkeypatch):
    """A bank without checks.json gets them by a fit that is repeated on the cluster, and is otherwise untouched."""
    shutil.copytree(local_bank.path, "bank", ignore=shutil.ignore_patterns("checks.json"))
    monkeypatch.setattr("lit_attrib.retrain.job.Job.run", lambda *_: pytest.fail("A fit ran in this process."))
    bank = noisy_loop("bank", executor=executor).run()
    assert bank.checks == local_bank.checks is not None
    assert sorted(path.name for path in Path("bank").iterdir()) == ["checks.json", "manifest.json", "subsets"]
    assert_same_bank(bank, local_bank)
