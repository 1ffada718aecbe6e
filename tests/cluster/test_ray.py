import ipaddress
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from lit_attrib import RayExecutor
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.retrain.devices import Devices
from tests.cluster.conftest import assert_earns_checks, assert_pairs_alike, noisy_loop, wait_until
from tests.run.conftest import run as run
from tests.toys import Toy, assert_same_bank, make_loop

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::FutureWarning:ray"
)


def test_a_local_instance_listens_on_loopback_only_and_gives_the_local_bank(local_bank):
    listening, handler = [], signal.getsignal(signal.SIGTERM)

    def look(done, total):
        listening.extend(c.laddr.ip for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN)

    assert_same_bank(noisy_loop("bank", executor=RayExecutor()).run(on_progress=look), local_bank)
    addresses = set(map(ipaddress.ip_address, listening))
    assert addresses and all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) is handler


def test_a_paired_bank_on_ray():
    assert_pairs_alike(RayExecutor())


class Reporting(Toy):
    """Leaves a note of the node that it trains on. The doomed one waits for its end, and the head for the doomed."""

    def on_train_epoch_end(self):
        if self.current_epoch == 1 and self.trainer.global_step > 4 and (note := os.environ.get("NOTE")):
            Path(note).touch()
            time.sleep(600 if note.endswith("doomed") else 0)
            # Or the head, whose worker is warm, could finish every task before the other has started one.
            wait_until(Path(note).with_name("doomed").exists)


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_health_check_period_ms", "500")
    with tempfile.TemporaryDirectory() as short:  # a socket's path must be
        monkeypatch.setenv("RAY_TMPDIR", short)
        cluster = Cluster()
        yield cluster
        cluster.shutdown()


def test_two_nodes_give_the_local_bank_although_one_is_killed(cluster, local_bank, monkeypatch, tmp_path):
    monkeypatch.setenv("NOTE", str(tmp_path / "head"))
    cluster.add_node(include_dashboard=False)
    monkeypatch.setenv("NOTE", str(tmp_path / "doomed"))
    doomed = cluster.add_node()
    monkeypatch.delenv("NOTE")

    with pytest.raises(InputError, match=r"has 0 GPUs.*needs 2"):
        noisy_loop("none", executor=RayExecutor(cluster.address), accelerator="gpu", devices=2).run()

    def kill(done, total):
        if doomed in cluster.worker_nodes:
            wait_until(Path("doomed").exists)
            cluster.remove_node(doomed, allow_graceful=False)

    bank = noisy_loop("bank", Reporting, executor=RayExecutor(cluster.address), devices="auto").run(on_progress=kill)
    assert Path("doomed").exists() and Path("head").exists()
    assert_same_bank(bank, local_bank)


@contextmanager
def users_instance(**resources):
    """One that the user started is used, and left running with all of its resources free."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init("local", include_dashboard=False, **resources)
    try:
        yield
        wait_until(lambda: ray.available_resources().get("CPU") == resources["num_cpus"])
    finally:
        ray.shutdown()
        signal.signal(signal.SIGTERM, handler)


def test_one_option_moves_a_run_to_ray_and_a_failing_fit_is_named(run):
    small = "stages=retrain data.train_size=64 trainer.max_epochs=1 retrain.num_subsets=2 retrain.runs_per_subset=1"
    with users_instance(num_cpus=1):
        run(f"{small} retrain=ray retrain.dir=bank")
        assert len(list(Path("bank").rglob("run_*"))) == 2
        with pytest.raises(RetrainError, match="subset 0 run 0: FloatingPointError: training diverged"):
            noisy_loop(
                "bad", lambda make_net: Toy(3e38), num_subsets=1, runs_per_subset=1, executor=RayExecutor()
            ).run()


def test_a_bank_earns_its_checks_on_ray(local_bank, monkeypatch):
    with users_instance(num_cpus=1):
        assert_earns_checks(RayExecutor(), local_bank, monkeypatch)


def test_a_process_keeps_the_gpu_that_it_saw_first(tmp_path):
    """These GPUs exist only in Ray's books, as a Mac's does for CUDA. The worker trains on what it really has."""
    driver = os.getpid()

    class Noting(Toy):
        def on_train_epoch_end(self):
            if os.getpid() != driver:
                (tmp_path / f"seen-{os.getpid()}-{os.environ['CUDA_VISIBLE_DEVICES']}").touch()
                wait_until(lambda: len(list(tmp_path.glob("seen-*"))) > 1)

    with users_instance(num_cpus=2, num_gpus=2):
        make_loop(Noting, num_subsets=24, executor=RayExecutor(), accelerator="auto", devices="auto").run()
    processes, gpus = zip(*(path.name.split("-")[1:] for path in tmp_path.glob("seen-*")), strict=True)
    assert len(set(processes)) == len(set(gpus)) == len(gpus) == 2


def test_a_fit_that_kills_its_worker_is_redone_and_then_given_up(tmp_path, monkeypatch):
    driver = os.getpid()

    class Deadly(Toy):
        def on_train_epoch_end(self):
            if os.getpid() != driver and len(list(tmp_path.glob("died-*"))) < 2:
                (tmp_path / f"died-{os.getpid()}").touch()
                os._exit(1)

    monkeypatch.setattr("lit_attrib.retrain.executors.on_ray._RETRIES", 1)
    message = r"1 fits failed:\n  subset 0 run 0: Ray gave up.*\n2 of 3 models"
    with users_instance(num_cpus=1), pytest.raises(RetrainError, match=message):
        make_loop(Deadly, executor=RayExecutor()).run()


def test_a_module_that_the_nodes_lack_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", ModuleType("only_here"))
    sys.modules["only_here"].Mine = mine = type("Mine", (Toy,), {"__module__": "only_here"})
    with users_instance(num_cpus=1), pytest.raises(RetrainError, match=r"cannot start on Ray.*'only_here'"):
        make_loop(mine, executor=RayExecutor(), devices="auto").run()


def test_an_address_that_does_not_answer_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed.getsockname()[1]}", "127.0.0.1", "127.0.0.1:port"):
            with pytest.raises(InputError, match=f"Ray cannot be reached at {address} "):
                noisy_loop("bank", executor=RayExecutor(address))
    assert not Path("bank").exists()


def test_an_open_port_that_is_not_rays_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(InputError, match="something else listens"):
        RayExecutor(f"127.0.0.1:{other.getsockname()[1]}").check(Devices())
