"""Diagnostics and runs at an fsspec address. tests/services runs the same against an S3 server."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
import torch
import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import accuracy_score

from lit_attrib import (
    AtomicCheckpointIO,
    BehaviorMonitor,
    Diagnostics,
    ErrorSliceMonitor,
    PredictionTable,
    compare,
    load_scores,
    prediction_table,
)
from lit_attrib.exceptions import InputError
from lit_attrib.stages.folder import run_folder
from lit_attrib.storage.files import as_address
from tests.behavior.helpers import suite_of
from tests.callbacks.helpers import overconfident, rows, validate
from tests.callbacks.test_files import Scripted
from tests.run.test_run import OWN
from tests.toys import QUIET, Blobs, Toy, loader

pytestmark = pytest.mark.usefixtures("no_pictures")
Z, Y = overconfident(40)


@pytest.fixture
def store():
    return f"memory://{uuid.uuid4().hex}"


def names(address):
    files, root = fsspec.url_to_fs(address)
    files.invalidate_cache()
    return {name.removeprefix(f"{root}/") for name in files.find(root)}


def read(address):
    with fsspec.open(address) as file:
        return file.read()


def test_passes_go_to_a_remote_log_folder_and_are_read_from_there(store, command):
    suite, monitor = suite_of("unit", [{"data": [0.0] * 5, "label": 0}]), Diagnostics()
    before = set(Path().iterdir())
    trainer = Trainer(callbacks=[monitor, BehaviorMonitor(suite)], **QUIET | {"logger": CSVLogger(store, "", "run")})
    for _ in range(2):
        trainer.validate(Toy(), loader(), verbose=False)
    assert set(Path().iterdir()) == before
    passes = ["diagnostics/val_epoch000_step0", "diagnostics/val_epoch000_step0-2", "behavior/val_epoch000_step0-2"]
    assert {f"{folder}/findings.md" for folder in passes} <= names(f"{store}/run")
    loaded = PredictionTable.load(f"{store}/run/{passes[1]}/predictions.safetensors")
    assert torch.equal(loaded.logits, monitor.table.logits)
    status, out, _ = command(f"report {store}/run --output {store}/report")
    accuracy = json.loads(read(f"{store}/report/report.json"))["figures"]["classification/accuracy"]
    assert (status, accuracy) == (0, accuracy_score(loaded.labels, loaded.predictions)) and f"{store}/report" in out


def test_the_default_logger_in_a_remote_root_folder(store):
    options = QUIET | {"logger": True, "default_root_dir": store}
    Trainer(callbacks=[Diagnostics(), ErrorSliceMonitor()], max_epochs=1, **options).fit(Toy(), Blobs())
    text = read(f"{store}/lightning_logs/version_0/diagnostics/val_epoch000_step8/findings.md")
    assert b"Accuracy is" in text and b"slice" in text and list(Path().iterdir()) == []


def test_remote_passes_are_pruned_but_for_the_users_files(store):
    first = as_address(f"{store}/val_epoch000_step1")

    class Reader(Callback):
        def on_train_epoch_end(self, trainer, pl_module):
            for name in ("notes.txt", "false_positives.csv") if trainer.current_epoch == 0 else ():
                (first / name).write_text("mine")

    trainer = Trainer(callbacks=[Diagnostics(dirpath=store, max_bytes=0), Reader()], max_epochs=4, **QUIET)
    trainer.fit(Scripted(), loader(8), rows(Z, Y, 40))
    assert {name.partition("/")[0][9:12] for name in names(store)} == {"000", "001", "003"}
    assert {name: read(f"{first}/{name}") for name in names(str(first))} == dict.fromkeys(
        ["notes.txt", "false_positives.csv"], b"mine"
    )


def test_tables_are_saved_and_compared_there(store):
    for name, logits in [("a", Z), ("b", Z.flip(0))]:
        prediction_table(logits, Y).save(f"{store}/{name}.safetensors")
    found = compare(f"{store}/a.safetensors", f"{store}/b.safetensors")
    assert found.accuracy.b == pytest.approx(accuracy_score(Y, Z.flip(0).argmax(1)))
    assert [str(found.save(f"{store}/out")) for _ in range(2)] == [f"{store}/out", f"{store}/out-2"]
    assert {"changes.csv", "comparison.json", "findings.md"} <= names(f"{store}/out-2")
    with pytest.raises(InputError, match=f"{store}/c.safetensors cannot be read"):
        PredictionTable.load(f"{store}/c.safetensors")


def test_runs_are_written_listed_compared_and_evaluated_there(store, run, command, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run(f"{OWN} attributor=tracin callbacks.diagnostics.keep=1 output_dir={store}/runs/a")
    run(f"{OWN} stages=evaluate checkpoint={store}/runs/a/model.ckpt output_dir={store}/runs/a")
    stored = names(f"{store}/runs/a")
    assert {
        "findings.md",
        "scores/tracin.safetensors",
        "ground_truth.pt",
        "figures/lds_summary_leaderboard.csv",
    } < stored
    assert {name.split("/")[1] for name in stored if name.startswith("diagnostics")} == {"val_epoch001_step16"}
    assert any(name.startswith("events.out") for name in stored) and not list(tmp_path.glob("lit_attrib-run-*"))
    config = read(f"{store}/runs/a/config.yaml")
    assert yaml.safe_load(config)["output_dir"] == f"{store}/runs/a" and b"lit_attrib-run-" not in config
    status, out, err = command(f"runs {store}/runs")
    assert (status, err) == (0, "")
    assert [line.split()[0] for line in out.splitlines()[1:]] == [f"{store}/runs/a", f"{store}/runs/a-2"]
    found = compare(f"{store}/runs/a", f"{store}/runs/a-2")
    assert found.samples == 10 and found.nll.difference == pytest.approx(0, abs=1e-6)


def test_a_mistake_gives_its_remote_folder_back(store, run):
    with pytest.raises(SystemExit, match="trainer cannot be built"):
        run(f"{OWN} stages=fit +trainer.max_epoch=1 output_dir={store}/out")
    assert names(store) == set()


def test_runs_that_start_together_get_a_remote_folder_each(store):
    def claim(_):
        with run_folder(as_address(f"{store}/same")) as folder:
            return folder.name

    with ThreadPoolExecutor(1 if store.startswith("memory") else 4) as pool:  # which has no atomic way to create
        assert set(pool.map(claim, range(6))) == {"same", *(f"same-{number}" for number in range(2, 7))}


def test_a_store_that_goes_away_ends_no_training_and_loses_no_run(store, run, monkeypatch, tmp_path):
    def out_of_reach(*args, **kwargs):
        raise RuntimeError("Could not connect")

    def go_away(*args):
        outage.setattr(as_address(store).fs, "put_file", out_of_reach)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(Toy, "on_train_start", go_away)
    with monkeypatch.context() as outage, pytest.warns(UserWarning, match="could not be written.*Could not connect"):
        Trainer(callbacks=[Diagnostics(dirpath=store)], max_epochs=2, **QUIET).fit(Toy(), Blobs())
    with monkeypatch.context() as outage, pytest.raises(SystemExit, match="could not be uploaded") as caught:
        run(f"{OWN} stages=fit output_dir={store}/out")
    (kept,) = tmp_path.glob("lit_attrib-run-*/results.json")
    assert str(kept.parent) in str(caught.value)


def test_the_checkpoint_plugin_writes_and_resumes_there(store):
    first, second = (Trainer(max_epochs=epochs, plugins=[AtomicCheckpointIO()], **QUIET) for epochs in (1, 2))
    first.fit(Toy(), loader())
    first.save_checkpoint(f"{store}/a.ckpt")
    second.fit(Toy(), loader(), ckpt_path=f"{store}/a.ckpt")
    assert second.global_step == 16


def test_what_needs_a_local_folder_is_refused_at_once(store):
    with pytest.raises(InputError, match="needs a local path"):
        load_scores(f"{store}/scores.safetensors")
    with pytest.raises(InputError, match="nowhere://logs cannot be used"):
        validate(Diagnostics(dirpath="nowhere://logs"), rows(Z, Y))
    assert list(Path().iterdir()) == []


def test_a_file_address_is_a_local_folder(tmp_path):
    validate(Diagnostics(dirpath=f"file://{tmp_path}/out"), rows(Z, Y))
    assert Path("out/val_epoch000_step0/findings.md").exists()
