import os
import shutil
import signal
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import submitit

from lit_attrib import ModelBank, SlurmExecutor
from lit_attrib.exceptions import InputError, RetrainError
from lit_attrib.retrain.executors import on_slurm
from lit_attrib.retrain.executors.local import LocalExecutor
from tests.cluster.conftest import assert_earns_checks, assert_pairs_alike, noisy_loop, wait_until
from tests.retrain.test_loop import Fragile, poison
from tests.run.conftest import run as run
from tests.toys import Toy, assert_same_bank, loader, make_loop

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
EVERY_FILE = "*.*[sn]"  # .safetensors and .json


class Waiting(Toy):
    """Once the bank has begun to fill, it trains on only after the pre-emption."""

    def on_train_epoch_end(self):
        wait_until(lambda: len(list(Path("bank").glob("subsets/*/run_*"))) < 4 or not Path("hold").exists())


def test_preempted_jobs_resume_and_give_the_local_bank(local_bank, monkeypatch):
    jobs, submit = [], submitit.AutoExecutor.map_array
    monkeypatch.setattr(submitit.AutoExecutor, "map_array", lambda *args: jobs.extend(submit(*args)) or jobs)
    Path("hold").touch()

    def preempt(done, total):
        if done >= 4 and Path("hold").exists():
            for job in jobs:
                (task,) = psutil.Process(int(job.job_id)).children()
                task.send_signal(signal.SIGUSR2)  # as SLURM does
            wait_until(lambda: all("Requeued" in job.stdout() for job in jobs))
            Path("hold").unlink()

    loop = noisy_loop("bank", Waiting, executor=SlurmExecutor(2, cluster="local", cpus_per_task=1), devices="auto")
    assert_same_bank(loop.run(on_progress=preempt), local_bank)
    assert len(jobs) == 2 and not Path("hold").exists()
    assert sorted(path.name for path in Path("bank").iterdir()) == ["checks.json", "manifest.json", "subsets"]


def test_a_bank_earns_its_checks_on_slurm(local_bank, monkeypatch):
    assert_earns_checks(SlurmExecutor(1, cluster="local", cpus_per_task=1), local_bank, monkeypatch)


def test_a_paired_bank_on_slurm():
    assert_pairs_alike(SlurmExecutor(1, cluster="local", cpus_per_task=1))


def test_a_job_without_its_gpu_ends_in_one_message_and_leaves_only_its_log(run):
    with pytest.raises(SystemExit, match="There is no GPU 3: 0 are visible"):
        run(
            "stages=retrain data.train_size=64 retrain=slurm retrain.executor.cluster=local retrain.executor.shards=1 "
            "retrain.devices=[3] retrain.dir=bank"
        )
    assert list(Path("bank").rglob("*_log.out")) and not list(Path("bank").rglob("*.pkl"))


def test_a_job_that_dies_is_named_with_its_log():
    executor = SlurmExecutor(1, cluster="local", local_setup=["exit 3"])
    with pytest.raises(RetrainError, match=r"12 fits failed:\n.*the job \d+ failed; see .*_log.out"):
        noisy_loop("bank", executor=executor).run()


@pytest.fixture
def commands(monkeypatch, tmp_path):
    """Shell scripts that stand in for SLURM's commands."""

    def commands(**scripts):
        for name, script in (dict.fromkeys(["sbatch", "srun", "sacct", "scancel"], "") | scripts).items():
            Path(name).write_text(f"#!/bin/sh\n{script}\n")
            Path(name).chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return commands


@pytest.fixture
def clock(monkeypatch):
    """The executor's own, which moves only when it sleeps, and then calls `clock.tick`."""
    clock = SimpleNamespace(now=0, tick=lambda: None)

    def sleep(seconds):
        clock.now += seconds
        clock.tick()

    monkeypatch.setattr(on_slurm, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now, time=time.time))
    return clock


def test_slurm_gets_one_array_with_the_parameters(commands):
    commands(sbatch='cp "$1" submitted.sh; echo "no such partition" >&2; exit 1')
    with pytest.raises(InputError, match=r"SLURM refused the jobs.*no such partition"):
        noisy_loop("bank", executor=SlurmExecutor(3, gpus_per_node=2, slurm_partition="short"), devices=2).run()
    script = Path("submitted.sh").read_text()
    assert all(
        f"#SBATCH --{line}" in script for line in ("array=0-2", "gpus-per-node=2", "partition=short", "time=240")
    )


def test_jobs_inherit_the_users_settings_but_not_the_job_that_submits_them(commands, monkeypatch):
    settings = {"SLURM_CONF", "SBATCH_ACCOUNT"}
    of_the_job = {"SLURM_CPU_BIND", "SLURM_MEM_PER_CPU", "SBATCH_MEM_BIND", "SRUN_DEBUG", "SUBMITIT_FOLDER"}
    for name in settings | of_the_job:
        monkeypatch.setenv(name, "1")
    commands(sbatch="env | cut -d= -f1 > inherited; exit 1")
    with pytest.raises(InputError, match="SLURM refused"):
        noisy_loop("bank", executor=SlurmExecutor(2)).run()
    assert (settings | of_the_job).intersection(Path("inherited").read_text().split()) == settings
    assert settings | of_the_job <= os.environ.keys()


@pytest.mark.parametrize("end", ["CANCELLED by 1000", "OUT_OF_MEMORY"])
def test_a_job_is_followed_through_every_pause_to_its_end(end, commands, clock, monkeypatch):
    states = ["CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "REQUEUE_HOLD", "RESIZING", "RUNNING", end]
    commands(sbatch="echo Submitted batch job 7", sacct='echo "JobID|State"; echo "7|$(cat state)"')
    Path("state").write_text("PENDING")
    clock.tick = lambda: Path("state").write_text(states.pop(0))
    # submitit asks rarely, and waits for a dead job's result. On this clock, each look comes much later than the last.
    monkeypatch.setattr("submitit.core.core._time", SimpleNamespace(time=count(0, 1000).__next__, sleep=time.sleep))
    with pytest.raises(RetrainError, match="the job 7 failed"):
        noisy_loop("bank", executor=SlurmExecutor(1)).run()
    assert not states


class LaggingNode:
    """A job that has run, in this process, and whose files that match `pattern` cannot be seen until `show`."""

    job_id, paths = "7", SimpleNamespace(stdout="7_log.out")

    def __init__(self, monkeypatch, pattern, *, dies=False):
        self.pattern, self.dies, self.hidden = pattern, dies, {}
        monkeypatch.setattr(on_slurm, "LocalExecutor", lambda keep_out: LocalExecutor())
        monkeypatch.setattr(submitit.AutoExecutor, "map_array", lambda _, *job: self.submit(*job))
        self.executor = SlurmExecutor(1, cluster="local", cpus_per_task=0)

    def submit(self, program, shards):
        self.outcomes = program(*shards)
        for path in list(Path("bank").rglob(self.pattern)):
            self.hidden[path] = path.read_bytes()
            path.unlink()
        return [self]

    def show(self, folder=None):
        for path in [path for path in self.hidden if folder is None or path.parent.samefile(folder)]:
            path.write_bytes(self.hidden.pop(path))

    def done(self):
        return True

    def cancel(self, check):
        pass

    def result(self):
        if self.dies:
            raise RuntimeError("no result")
        return self.outcomes


@pytest.mark.parametrize(("pattern", "dies"), [(EVERY_FILE, False), ("manifest.json", False), ("run_*", True)])
def test_files_that_show_a_minute_late_are_waited_for(pattern, dies, local_bank, clock, monkeypatch):
    node = LaggingNode(monkeypatch, pattern, dies=dies)
    clock.tick = lambda: clock.now >= 60 and node.show()
    assert_same_bank(noisy_loop("bank", executor=node.executor).run(), local_bank)
    assert clock.now == 60 and ModelBank("bank").stack == 2


def test_folders_are_refreshed_so_that_there_is_no_wait(local_bank, clock, monkeypatch):
    node = LaggingNode(monkeypatch, EVERY_FILE)
    monkeypatch.setattr(on_slurm, "os", SimpleNamespace(environ=os.environ, utime=node.show))
    assert_same_bank(noisy_loop("bank", executor=node.executor).run(), local_bank)
    assert clock.now == 0


def test_models_that_never_show_are_reported_and_their_bank_is_kept(local_bank, clock, monkeypatch):
    node = LaggingNode(monkeypatch, "run_*")
    with pytest.raises(RetrainError, match="that this machine does not see"):
        noisy_loop("bank", executor=node.executor).run()
    node.show()
    assert_same_bank(ModelBank("bank"), local_bank)


def test_a_stale_listing_does_not_get_a_partly_failed_bank_discarded(clock, monkeypatch):
    node, glob = LaggingNode(monkeypatch, "nothing"), Path.glob

    def stale_glob(folder, pattern):
        return (path for path in glob(folder, pattern) if clock.now >= 60 or not path.name.startswith("run_"))

    monkeypatch.setattr(Path, "glob", stale_glob)
    poison("raises", 0)
    with pytest.raises(RetrainError, match="1 fits failed"):
        make_loop(Fragile, loader(), num_subsets=2, executor=node.executor).run()
    bank = ModelBank("bank")
    assert len(bank.subset_indices) == 2 and bank.state_dict(1)


def test_bad_parameters_and_a_missing_slurm_are_refused_at_once(monkeypatch):
    with pytest.raises(InputError, match="does not take these parameters"):
        noisy_loop("bank", executor=SlurmExecutor(cluster="local", partitoin="gpu"))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(InputError, match="no sbatch here"):
        noisy_loop("bank", executor=SlurmExecutor())
