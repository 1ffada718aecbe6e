import ipaddress
import os
import signal
import socket
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from lit_attrib import RayExecutor
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.retrain.devices import Devices
from tests.cluster.conftest import noisy_loop, wait_until
from tests.run.conftest import run as run
from tests.toys import Toy, assert_same_bank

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


def test_one_option_moves_a_run_to_ray_and_a_failing_fit_is_named(run):
    small = "stages=retrain data.train_size=64 trainer.max_epochs=1 retrain.num_subsets=2 retrain.runs_per_subset=1"
    handler = signal.getsignal(signal.SIGTERM)
    ray.init("local", num_cpus=1, include_dashboard=False)  # one that the user started is used, and left running
    try:
        run(f"{small} retrain=ray retrain.dir=bank")
        assert len(list(Path("bank").rglob("run_*"))) == 2
        with pytest.raises(RetrainError, match="subset 0 run 0: FloatingPointError: training diverged"):
            noisy_loop(
                "bad", lambda make_net: Toy(3e38), num_subsets=1, runs_per_subset=1, executor=RayExecutor()
            ).run()
        assert ray.is_initialized()
    finally:
        ray.shutdown()
        signal.signal(signal.SIGTERM, handler)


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
