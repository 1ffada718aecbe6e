"""What the tab is sent. tests/browser looks at what it makes of that."""

import base64
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from tensorboard.plugins.base_plugin import TBContext

from lit_attrib import prediction_table
from lit_attrib.behavior import files
from lit_attrib.storage import table
from lit_attrib.viewer import parts, predictions
from lit_attrib.viewer.logs import Folder
from lit_attrib.viewer.plugin import Plugin
from tests.callbacks.helpers import overconfident
from tests.viewer.helpers import ask

STORED = Path(__file__).resolve().parents[1] / "compatibility" / "stored"


def save_pass(folder, size=50):
    prediction_table(*overconfident(size)).save(f"{folder}/predictions.safetensors")


def every_part(logdir):
    return {
        (folder["path"], part): ask(logdir, "/part", folder=folder["path"], part=part)
        for run in ask(logdir, "/runs")["runs"]
        for folder in run["folders"]
        for part in folder["parts"]
    }


def test_it_reads_the_versions_that_are_written():
    assert predictions.FORMAT == table.FORMAT and parts.BEHAVIOR == files.RESULTS_FORMAT


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_agree_with_scipy_and_one_without_a_prediction_comes_last(dtype):
    logits, labels = overconfident(700, classes=400, factor=8)  # more than one block
    logits = logits.to(dtype)
    logits[0, 3] = torch.nan
    with pytest.warns(match="NaN"):
        prediction_table(logits, labels).save("predictions.safetensors")
    columns = ask(".", "/part", part="predictions")["columns"]
    log_p = special.log_softmax(logits[1:].double().numpy(), axis=1)
    assert columns["index"].tolist() == [*range(1, 700), 0]
    assert columns["prediction"].tolist() == [*log_p.argmax(axis=1), -1]
    np.testing.assert_allclose(columns["confidence"][:-1], np.exp(log_p.max(axis=1)), rtol=1e-6)
    np.testing.assert_allclose(columns["loss"][:-1], -log_p[range(699), labels[1:]], rtol=1e-5, atol=1e-6)


@given(st.lists(st.integers(-(2**52), 2**52), max_size=5))
def test_whole_numbers_are_packed_exactly(numbers):
    packed = predictions.packed(np.array(numbers, np.int64))
    assert np.frombuffer(base64.b64decode(packed["base64"]), packed["dtype"]).tolist() == numbers


def test_a_pass_past_the_limit_is_sampled_and_says_its_size():
    save_pass(".", 300)
    found = predictions.read_predictions(Folder(Path()), most=40)
    index = found["columns"]["index"]
    assert found["total"] == 300 and len(set(index)) == 40 and index.max() > 200
    assert found["columns"]["label"].tolist() == overconfident(300)[1][index].tolist()


def test_passes_belong_to_their_run_in_the_order_of_their_steps():
    names = ["test_epoch000_step0", "val_epoch010_step100", "val_epoch002_step20"]
    for name in names:
        save_pass(f"logs/a/version_0/diagnostics/{name}")
    save_pass("logs/no_logger/diagnostics/val_epoch000_step0")
    Path("logs/a/version_0/hparams.yaml").touch()
    runs = {run["name"]: run["folders"] for run in ask("logs", "/runs")["runs"]}
    assert runs.keys() == {"a/version_0", "no_logger"}
    assert [(Path(one["path"]).name, one["superseded"]) for one in runs["a/version_0"]] == list(
        zip(reversed(names), [True, False, False], strict=True)
    )


def test_all_that_releases_stored_opens_without_torch_and_stays_as_it_is():
    shutil.copytree(STORED, "logs")
    before = {path: path.stat().st_mtime_ns for path in Path("logs").rglob("*")}
    found = every_part("logs")
    assert [key for key, part in found.items() if "problem" in part] == []
    assert {part for _, part in found} >= {"findings", "predictions", "previews", "slices", "leaderboard", "queue"}
    saved = found["passes/first_release/diagnostics/val_epoch003_step76", "previews"]["previews"]
    assert saved.keys() == {path.stem for path in Path("logs/passes").rglob("*.png")}
    program = f"""
import sys
from pathlib import Path
from lit_attrib.viewer import logs, page, parts, plugin
for folder, part in {list(found)}:
    assert "problem" not in parts.read_part(logs.Folder(Path("logs"), folder), part)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert {path: path.stat().st_mtime_ns for path in Path("logs").rglob("*")} == before


@pytest.mark.parametrize("spoil", [lambda content: content[: len(content) // 2], lambda _: b"", lambda _: b"[1]"])
def test_half_written_and_foreign_files_get_a_message(spoil):
    for name in ("causes", "viewer"):
        shutil.copytree(STORED / name, f"logs/{name}")
    for path in [*Path("logs").rglob("*.json"), *Path("logs").rglob("*.safetensors")]:
        path.write_bytes(spoil(path.read_bytes()))
    found = every_part("logs")
    assert len(found) > 6 and all("cannot be read" in part["problem"] for part in found.values())


def test_a_later_format_asks_for_an_upgrade():
    Path("gain.json").write_text('{"format": "lit_attrib.gain/99"}')
    assert "Upgrade lit_attrib" in ask(".", "/part", part="gain")["problem"]


def test_the_tab_is_active_only_where_there_are_results():
    Path("logs/theirs").mkdir(parents=True)
    Path("logs/theirs/results.json").write_text('{"accuracy": 1}')
    assert not any(Plugin(TBContext(logdir=logdir)).is_active() for logdir in ("logs", "missing", ""))
    assert ask("logs", "/runs")["runs"] == [] and "--logdir" in ask("", "/runs")["problem"]
    save_pass("logs/ours")
    assert Plugin(TBContext(logdir="logs")).is_active()


def test_nothing_outside_the_log_folder_is_served(tmp_path):
    save_pass("private")
    Path("private/0.txt").write_text("secret")
    Path("logs/run/cat").mkdir(parents=True)
    Path("logs/linked").symlink_to(tmp_path / "private")
    for name, target in {"predictions.safetensors": "predictions.safetensors", "figure.png": "0.txt"}.items():
        Path("logs/run", name).symlink_to(tmp_path / "private" / target)
    Path("logs/run/false_positives.csv").write_text("index,file\n0,../../private/0.txt\n")
    for folder in ("../private", str(tmp_path / "private"), "linked", "run"):
        assert "outside the log folder" in ask("logs", "/part", folder=folder, part="predictions")["problem"]
    assert "outside the log folder" in ask("logs", "/part", folder="run", part="previews")["problem"]
    assert ask("logs", "/part", folder="run", part="figures") == {"figures": {}}
    assert [run["name"] for run in ask("logs", "/runs")["runs"]] == ["run"]


def test_a_remote_log_folder_is_read(tmp_path):
    logdir = f"memory://{tmp_path.name}"
    save_pass(f"{logdir}/run/diagnostics/val_epoch000_step0")
    ((key, part),) = every_part(logdir).items()
    assert key == ("run/diagnostics/val_epoch000_step0", "predictions") and part["total"] == 50


def test_a_run_of_the_first_release_keeps_its_warning():
    Path("results.json").write_text('{"format": "lit_attrib.results/1", "untrained": "The head is new"}')
    assert every_part(".")[".", "findings"]["findings"][0]["sentences"] == ["WARNING: The head is new."]
