import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
import submitit

from lit_attrib import SlurmExecutor
from lit_attrib.exceptions import InputError, RetrainError
from tests.cluster.conftest import noisy_loop, wait_until
from tests.run.conftest import run as run
from tests.toys import Toy, assert_same_bank

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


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
    assert sorted(path.name for path in Path("bank").iterdir()) == ["manifest.json", "subsets"]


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


def test_slurm_gets_one_array_with_the_parameters(monkeypatch, tmp_path):
    for name, script in {"sbatch": 'cp "$1" submitted.sh; echo "no such partition" >&2; exit 1', "srun": ""}.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(InputError, match=r"SLURM refused the jobs.*no such partition"):
        noisy_loop("bank", executor=SlurmExecutor(3, gpus_per_node=2, slurm_partition="short"), devices=2).run()
    script = Path("submitted.sh").read_text()
    assert all(
        f"#SBATCH --{line}" in script for line in ("array=0-2", "gpus-per-node=2", "partition=short", "time=240")
    )


def test_bad_parameters_and_a_missing_slurm_are_refused_at_once(monkeypatch):
    with pytest.raises(InputError, match="does not take these parameters"):
        noisy_loop("bank", executor=SlurmExecutor(cluster="local", partitoin="gpu"))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(InputError, match="no sbatch here"):
        noisy_loop("bank", executor=SlurmExecutor())
