"""Weights & Biases offline, and MLflow on a local database, read back from what they stored."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch
import wandb
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import MLFlowLogger, WandbLogger
from PIL import Image
from sklearn.metrics import recall_score

from lit_attrib import BehaviorMonitor, Diagnostics, ErrorSliceMonitor
from tests.behavior.helpers import suite_of
from tests.callbacks.helpers import overconfident, rows, validate
from tests.run.test_run import OWN, results
from tests.toys import QUIET, Toy, loader

# MLflow's own use of pandas, and Lightning's notice that it drops letters from the keys of scalars.
pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning", "ignore:MLFlow only allows")
Z, Y = overconfident(100)
NAMES = ["<b>a</b>", "=1+1", "猫", "007"]
RECALLS = recall_score(Y, Z.argmax(1), average=None)


def pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture.convert("RGB"))


def table_in(path):
    content = json.loads(Path(path).read_text())
    return dict(zip(content["columns"], map(list, zip(*content["data"], strict=True)), strict=True))


@pytest.fixture(autouse=True)
def no_run_left_open():
    yield
    wandb.finish()


def test_weights_and_biases_gets_figures_tables_and_findings():
    folders = []
    for _ in range(2):
        logger = WandbLogger(save_dir=".", project="mine", offline=True)
        validate(Diagnostics(class_names=NAMES), rows(Z, Y), logger=logger)
        media = Path(logger.experiment.dir, "media")
        folders.append(Path("mine", logger.version, "diagnostics/val_epoch000_step0"))
        wandb.finish()
    assert set(Path().glob("mine/*/diagnostics/*")) == set(folders) and len(set(folders)) == 2
    (sent,) = media.glob("images/val_calibration/reliability*.png")
    assert np.array_equal(pixels(sent), pixels(folders[1] / "calibration_reliability.png"))
    table = table_in(next(media.glob("table/val_classification/per_class*.json")))
    assert table["class"] == NAMES and table["recall"] == pytest.approx(RECALLS)
    findings = table_in(next(media.glob("table/0_summary/findings*.json")))["finding"]
    assert findings[0].startswith(f"Accuracy is {(Z.argmax(1) == Y).double().mean():.1%}")


def test_runs_reach_weights_and_biases_as_a_run_each(run, monkeypatch):
    finished, finish = [], wandb.Run.finish

    def note_and_finish(self, *args, **kwargs):
        finished.append((self.id, dict(self.summary), dict(self.config)))
        finish(self, *args, **kwargs)

    monkeypatch.setattr(wandb.Run, "finish", note_and_finish)
    run(f"{OWN} stages=fit callbacks=none logger=wandb logger.wandb.offline=true output_dir=first")
    run(f"{OWN} attributor=grad_dot callbacks=none logger=wandb logger.wandb.offline=true output_dir=out")
    (first, *_), (second, summary, config) = finished
    assert first != second and config["retrain.ratio"] == 0.5
    assert summary["lds/grad_dot"] == pytest.approx(results()["lds"]["grad_dot"]["mean"])
    (media,) = Path("out/wandb").glob("offline-run-*/files/media")
    assert table_in(next(media.glob("table/lds_summary/leaderboard*.json")))["lds"] == [summary["lds/grad_dot"]]
    assert list(media.glob("images/lds_summary/attributors*.png"))


def artifacts(client, run_id):
    return Path(client.download_artifacts(run_id, ""))


def test_mlflow_gets_figures_tables_and_findings(tmp_path):
    logger = MLFlowLogger(tracking_uri=f"sqlite:///{tmp_path}/mlflow.db", artifact_location=f"{tmp_path}/artifacts")
    validate(Diagnostics(class_names=NAMES, name="kopf_ä"), rows(Z, Y), logger=logger)
    folder = Path(logger.experiment_id, logger.run_id, "diagnostics/val_kopf_ä_epoch000_step0")
    stored = artifacts(logger.experiment, logger.run_id)
    (sent,) = stored.glob("images/*reliability*.png")
    assert np.array_equal(pixels(sent), pixels(folder / "calibration_reliability.png"))
    table = table_in(next(stored.glob("tables/*classification/per_class.json")))
    assert table["class"] == NAMES and table["recall"] == pytest.approx(RECALLS)
    assert (stored / "findings.md").read_bytes() == (folder / "findings.md").read_bytes()


def test_a_run_reaches_mlflow(run, tmp_path):
    run(f"{OWN} attributor=grad_dot logger=mlflow logger.mlflow.tracking_uri=sqlite:///{tmp_path}/db output_dir=out")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/db")
    (logged,) = client.search_runs([client.get_experiment_by_name("default").experiment_id])
    assert logged.info.status == "FINISHED" and logged.data.params["config.retrain.ratio"] == "0.5"
    assert logged.data.metrics["lds/grad_dot"] == pytest.approx(results()["lds"]["grad_dot"]["mean"])
    stored = artifacts(client, logged.info.run_id)
    assert (stored / "tables/lds_summary/leaderboard.json").exists() and list(stored.glob("images/*attributors*.png"))
    assert "has an LDS of" in (stored / "findings.md").read_text()


@pytest.mark.usefixtures("no_pictures")
def test_a_fit_with_every_callback_and_both_loggers_stays_bit_identical(tmp_path):
    def weights(*callbacks, logger=False):
        torch.manual_seed(0)
        module, options = Toy(), QUIET | {"logger": logger}
        Trainer(callbacks=list(callbacks), max_epochs=2, **options).fit(module, loader(shuffle=True), loader(40))
        return module.state_dict(), torch.get_rng_state()

    loggers = [WandbLogger(offline=True), MLFlowLogger(tracking_uri=f"sqlite:///{tmp_path}/db")]
    suite = suite_of("unit", [{"data": [0.0] * 5, "label": label} for label in range(3)])
    callbacks = Diagnostics(every_n_epochs=1), ErrorSliceMonitor(), BehaviorMonitor(suite)
    torch.testing.assert_close(weights(*callbacks, logger=loggers), weights(), rtol=0, atol=0)
    table = table_in(artifacts(loggers[1].experiment, loggers[1].run_id) / "tables/val_classification/per_class.json")
    assert table["step"] == [8] * 3 + [16] * 3
