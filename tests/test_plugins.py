import os
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities import rank_zero_only
from safetensors.torch import load_file

from lit_attrib import AtomicCheckpointIO, IndependentEnvironment, ground_truth
from tests.retrain.test_real_projects import Probe, backbone
from tests.toys import QUIET, Toy, assert_same_bank, loader, make_loop


def test_checkpoints_resume_and_a_failed_write_keeps_the_old_one():
    trainer = Trainer(max_epochs=1, plugins=[AtomicCheckpointIO()], **QUIET)
    trainer.fit(module := Toy(), loader())
    trainer.save_checkpoint("out/a.ckpt")
    trainer.save_checkpoint("out/a.safetensors")
    torch.testing.assert_close(load_file("out/a.safetensors"), dict(module.state_dict()))
    with pytest.raises(AttributeError, match="local object"):
        AtomicCheckpointIO().save_checkpoint({"unpicklable": lambda: 0}, "out/a.ckpt")
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.ckpt", "a.safetensors"]
    resumed = Trainer(max_epochs=2, plugins=[AtomicCheckpointIO()], **QUIET)
    resumed.fit(Toy(), loader(), ckpt_path="out/a.ckpt")
    assert resumed.global_step == 16


def test_any_trainer_evaluates_a_banks_model():
    bank = make_loop(lambda: Probe(backbone())).run()
    trainer = Trainer(plugins=[AtomicCheckpointIO()], **QUIET)
    (found,) = trainer.validate(Probe(backbone(seed=9)), loader(8), ckpt_path=bank.paths[1], verbose=False)
    assert found["val_loss"] == pytest.approx(
        -ground_truth(bank, Probe(backbone()), loader(8), "loss").values[1].mean()
    )


@pytest.mark.parametrize("home", [lightning.pytorch, pytorch_lightning])
def test_both_namespaces_take_the_plugins(home):
    writer = AtomicCheckpointIO()
    assert home.Trainer(plugins=[writer, IndependentEnvironment()], **QUIET).strategy.checkpoint_io is writer


@pytest.fixture(params=["slurm", "torchrun"])
def enter_job(request, monkeypatch):
    """Become task 3 of 4, beside a checkpoint that Lightning would resume."""

    def enter():
        slurm = {"SLURM_NTASKS": 4, "SLURM_PROCID": 3, "SLURM_LOCALID": 3, "SLURM_NODEID": 0, "SLURM_JOB_NAME": "job"}
        torchrun = {"TORCHELASTIC_RUN_ID": "job", "RANK": 3, "LOCAL_RANK": 3, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 4}
        for name, value in (slurm if request.param == "slurm" else torchrun).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(rank_zero_only, "rank", 3)
        Path("hpc_ckpt_1.ckpt").write_text("not ours")

    return enter


def test_a_fit_inside_a_job_logs_and_starts_afresh(enter_job):
    enter_job()
    trainer = Trainer(
        max_epochs=1, devices=1, plugins=[IndependentEnvironment()], **QUIET | {"logger": CSVLogger("log")}
    )
    trainer.fit(Toy(), loader(), loader(8))
    assert trainer.global_step == 8 and "val_loss" in next(Path("log").rglob("metrics.csv")).read_text()


def test_the_loop_inside_a_job_gives_the_same_bank_and_leaves_the_job_alone(enter_job):
    outside = make_loop(path="outside", stack=3).run()
    enter_job()
    before = dict(os.environ)
    inside = make_loop(stack=3).run()
    assert_same_bank(inside, outside)
    assert ground_truth(inside, Toy(), loader(5)).values.isfinite().all()
    assert (dict(os.environ), rank_zero_only.rank) == (before, 3)
