"""Signals, full disks and damaged files cost only the fits concerned."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

from lit_attrib import ModelBank, ground_truth, lds
from lit_attrib.exceptions import InputError, RetrainError
from tests.retrain.test_loop import stamps
from tests.retrain.test_real_projects import Probe, backbone
from tests.toys import Toy, assert_same_bank, loader, make_loop, smooth_net, states

noisy = partial(Toy, make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))


def long_job(path="bank", **options):
    return make_loop(noisy, path=path, num_subsets=30, runs_per_subset=2, **{"stack": 3} | options)


def child(folder, options, file_size):
    os.chdir(folder)
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
    sys.stderr = sys.__stderr__

    def fill_the_disk(done, total):
        if file_size:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))

    try:
        long_job(**options).run(on_progress=fill_the_disk)
    except RetrainError as error:
        Path("error").write_text(str(error)[:400])
        os._exit(3)


def start(file_size=0, **options):
    """From a fork server, so that the imports are paid for once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lit_attrib.retrain.loop", "lit_attrib.datamodeling.score", "pytest", "hypothesis"])
    process = context.Process(target=child, args=(Path.cwd(), options, file_size))
    process.start()
    return process


def finished():
    return len(list(Path("bank").glob("subsets/*/run_*")))


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition() and process.is_alive():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return long_job(tmp_path_factory.mktemp("undisturbed")).run()


def test_killed_at_random_moments_it_ends_as_an_undisturbed_run(undisturbed):
    rng, kept = random.Random(0), {}
    for _ in range(6):
        process, goal = start(), finished() + rng.randrange(6)
        wait_for(lambda goal=goal: Path("bank").exists() and finished() >= goal, process)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        kept = {path: path.stat().st_mtime_ns for path in Path("bank").absolute().glob("subsets/*/run_*")} | kept
    assert 0 < finished() < 60
    for draft in Path("bank").rglob(".draft-*"):  # one with no file yet may be a live process's, until it is old
        os.utime(draft, (0, 0))
    bank = long_job().run()
    assert_same_bank(bank, undisturbed)
    assert kept.items() <= stamps(bank).items() and not list(bank.path.rglob(".*"))


@pytest.mark.parametrize(
    ("number", "devices"),
    [(signal.SIGKILL, 2), (signal.SIGTERM, 2), (signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGINT, 1)],
)
def test_a_signal_is_reported_and_leaves_no_process(number, devices, undisturbed):
    process = start(devices=devices)
    wait_for(finished, process)
    children = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # a terminal signals the whole group
    process.join(60)
    deadline = time.monotonic() + 30
    while alive := [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, alive
        time.sleep(0.1)
    assert process.exitcode not in (0, None) and finished() < 60 and len(children) >= 2 * (devices - 1)
    assert number == signal.SIGKILL or "Retraining was interrupted" in Path("stderr").read_text()
    assert_same_bank(long_job().run(), undisturbed)


def test_a_disk_that_fills_up_stops_the_job(undisturbed):
    process = start(file_size=500)
    process.join(120)
    assert process.exitcode == 3 and "disk full" in Path("error").read_text() and finished() == 3
    assert_same_bank(long_job().run(), undisturbed)


def test_a_job_that_cannot_fit_is_refused_and_one_that_can_is_estimated(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=800))
        with pytest.raises(InputError, match=r"3 more models need 900 bytes.*800 bytes free.*store='outputs'"):
            make_loop().run()
    assert not Path("bank").exists()
    size = make_loop().run().paths[0].stat().st_size
    assert (
        f"The rest, 2 more, will take about 0:00:00 and {2 * size / 1000:.1f} kB."
        in capsys.readouterr().err.replace(":01", ":00")
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(
    st.sampled_from(["subsets/00001/run_0.*", "subsets/00001/indices.*", "shared.*"]),
    st.floats(0, 0.999),
    st.integers(0, 7),
)
def test_any_flipped_bit_is_noticed_and_mended(name, place, bit):
    loop = make_loop(lambda: Probe(backbone()))
    bank = loop.run()
    expected, (path,) = (states(bank), bank.subset_indices), bank.path.glob(name)
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    path.write_bytes(content)
    mended = loop.run()
    torch.testing.assert_close((states(mended), mended.subset_indices), expected, rtol=0, atol=0)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_lost_manifest_is_restored_from_the_models(damage):
    bank = make_loop(stack=3).run()
    manifest, kept = (bank.path / "manifest.json").read_text(), stamps(bank)
    damage(bank.path / "manifest.json")
    with pytest.raises(InputError, match="another recipe"):
        make_loop(seed=1).run()
    assert stamps(make_loop(num_subsets=2, stack="auto").run()).items() < kept.items()
    assert (bank.path / "manifest.json").read_text() == manifest


def test_a_moved_bank_grows():
    kept = list(stamps(make_loop().run()).values())
    Path("bank").rename("elsewhere")
    grown = make_loop(path="elsewhere", num_subsets=5).run()
    assert list(stamps(grown).values())[:3] == kept
    assert_same_bank(grown, make_loop(num_subsets=5).run())


def test_a_partial_bank_gives_an_lds_that_says_so():
    bank, scores = make_loop(num_subsets=6, runs_per_subset=2, stack=12).run(), torch.randn(64, 5)
    whole = ground_truth(bank, Toy(), loader(5))
    bank.paths[2].unlink(), bank.paths[3].write_bytes(b""), bank.paths[9].unlink()
    with pytest.warns(UserWarning, match="3 of 12 models.*subset 1 run 0"):
        result = lds(scores, ground_truth(ModelBank("bank"), Toy(), loader(5)))
    means = whole.values.mean(dim=1)
    means[4] = whole.values[4, 0]
    rest = [0, 2, 3, 4, 5]
    assert result.mean == pytest.approx(lds(scores, (means[rest], whole.subset_indices[rest])).mean)
    assert result.missing == 3 and "3 of its 12 models" in result.reasons["partial"]
