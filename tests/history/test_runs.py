"""Run folders: listing them, and finding their tables."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from lit_attrib import compare
from lit_attrib.exceptions import InputError
from lit_attrib.mistakes.history import table_path
from lit_attrib.reports.summary import headlines
from tests.run.test_run import OWN, results


def fake_run(folder, finished="2030", **figures):
    Path(folder).mkdir(parents=True)
    config = {"stages": ["fit"], "output_dir": str(Path(folder).resolve()), "model": {"_target_": "my.Net"}}
    Path(folder, "config.yaml").write_text(json.dumps(config))
    content = {"format": "lit_attrib.results/1", "finished": finished} | figures
    Path(folder, "results.json").write_text(json.dumps(content))
    return Path(folder)


def test_real_runs_are_listed_compared_and_summed_up(run, command, no_pictures):
    run(f"{OWN} stages=fit output_dir=runs/z/slow +model.lr=0.001")
    run(f"{OWN} attributor=[random,grad_dot] callbacks=stopping output_dir=runs/lds")
    run(f"{OWN} stages=fit callbacks=none output_dir=runs/bare")
    slow, judged = results("runs/z/slow")["metrics"], results("runs/lds")["lds"]
    status, out, err = command("runs")
    assert (status, err) == (0, "")
    assert [line.split() for line in out.splitlines()[1:]] == [
        [
            "runs/z/slow",
            "Toy",
            *(f"{slow[f'val_{k}']:.3f}" for k in ("classification/accuracy", "calibration/ece")),
            "-",
        ],
        ["runs/lds", "Toy", "-", "-", f"{judged['grad_dot']['mean']:.3f}"],
        ["runs/bare", "Toy", "-", "-", "-"],
    ]

    shutil.move("runs/lds", "elsewhere")
    found = compare("runs/z/slow", "elsewhere")
    assert found.ece.a == pytest.approx(slow["val_calibration/ece"])
    assert found.nll.b == pytest.approx(results("elsewhere")["metrics"]["val_loss"])
    assert "callbacks=diagnostics" in command("compare runs/bare elsewhere")[2]

    events = EventAccumulator("elsewhere").Reload()
    assert events.Scalars("1_results/lds")[0].value == pytest.approx(judged["grad_dot"]["mean"])
    card = events.Tensors("0_summary/card/text_summary")[-1].tensor_proto.string_val[0]
    assert b"The best attributor is &#34;grad&#95;dot" in card
    assert metadata.EXPERIMENT_TAG not in events.PluginTagToContent("hparams")


def test_every_other_folder_is_named_once_and_skipped(command):
    fake_run("runs/a/good", "2031", metrics={"test_classification/accuracy": 0.5}, partial="bad")
    fake_run("runs/a/odd\x1b[2J", "2030", metrics=[], lds={"x": {"mean": None}, "y": 3})
    (fake_run("runs/a/running") / "results.json").unlink()
    (fake_run("runs/a/cut") / "results.json").write_text('{"format": "lit_att')
    (fake_run("runs/a/no_config") / "config.yaml").write_bytes(b"\xff\xfe{")
    fake_run("runs/a/later", format="lit_attrib.results/2")
    fake_run("runs/a/old_name").rename("runs/a/new_name")
    Path("runs/theirs/version_0").mkdir(parents=True)
    Path("runs/theirs/version_0/results.json").write_text("[1]")
    Path("runs/a/empty").mkdir()
    Path("runs/a/notes.txt").touch()
    for name, target in {"gone": "nowhere", "loop": ".", "latest": "good"}.items():
        Path("runs/a", name).symlink_to(target)
    status, out, err = command("runs")
    assert status == 0 and [line.split() for line in out.splitlines()[1:]] == [
        [r"runs/a/odd\x1b[2J", "Net", "-"],
        ["runs/a/good", "Net", "0.500", "PARTIAL"],
    ]
    reasons = dict(line.removeprefix("Skipped runs/").split(": ", 1) for line in err.splitlines())
    expected = {"a/running": "interrupted", "a/cut": "results.json is", "a/no_config": "config.yaml is"}
    expected |= {"a/later": "later release", "a/new_name": "moved from", "a/gone": "moved or removed"}
    expected |= {"theirs": "no run of", "a/empty": "no run of"}
    assert reasons.keys() == expected.keys() and all(expected[name] in reasons[name] for name in expected)
    assert "interrupted" in command("report runs/a/running")[2]


def test_a_tree_of_runs_may_move_as_a_whole(command):
    fake_run("runs/a/one")
    Path("runs").rename("from the cluster")
    assert "from the cluster/a/one" in command("runs 'from the cluster'")[1]
    assert command("runs") == (2, "", "Error: There is no folder runs. Name the one that holds your runs.\n")


def test_a_trainers_log_folder_stands_for_its_last_pass():
    def latest_after(*names):
        for name in names:
            Path("logs/diagnostics", name).mkdir(parents=True)
            Path("logs/diagnostics", name, "predictions.safetensors").touch()
        return table_path("logs").parent.name

    assert latest_after("val_epoch000_step9", "val_epoch000_step10") == "val_epoch000_step10"
    assert latest_after("test_epoch000_step0", "test_epoch000_step0-2") == "test_epoch000_step0-2"
    with pytest.raises(InputError, match="several loaders or heads"):
        latest_after("test_epoch001_step5_dataloader_idx_0", "test_epoch001_step5_dataloader_idx_1")


def test_headlines_leave_out_single_behavioural_tests():
    kept = {"val/loss": 1, "val_behavior/failure_rate": 0.1, "val_my-head_calibration/ece": 0.2}
    assert headlines(kept | {"val_behavior_tests/rotate": 0.3, "val_my-head_calibration/rms": 0.1}) == kept


def test_listing_and_help_import_no_torch():
    fake_run("runs/one")
    script = """if True:
        import contextlib, sys
        from lit_attrib.cli import main
        for arguments in (["runs"], ["--help"], ["behavior", "--help"], ["compare", "no", "where"]):
            with contextlib.suppress(SystemExit):
                main(arguments)
        assert "torch" not in sys.modules
    """
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=True)
    assert "runs/one" in done.stdout
