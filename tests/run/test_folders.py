"""A run gets a folder of its own, and replaces nothing."""

from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import pytest

from lit_attrib.stages.folder import PRODUCTS, run_folder
from tests.behavior.helpers import contents, generated
from tests.run.test_run import OWN, results

FIT = f"{OWN} stages=fit callbacks=none output_dir=out"


@pytest.mark.parametrize("name", ["config.yaml", "model.ckpt", "checkpoints/epoch=0.ckpt", "csv/metrics.csv"])
def test_a_folder_with_a_file_that_a_run_would_replace_is_left_alone(name, run, capsys):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_bytes(b"mine")
    run(f"{FIT} logger=csv")
    assert contents("out") == {name: b"mine"} and "val_loss" in results("out-2")["metrics"]
    assert f"goes to {Path('out-2').resolve()}" in capsys.readouterr().err


@pytest.mark.usefixtures("no_pictures")
def test_other_files_may_lie_beside_a_run_which_writes_only_what_it_claims(run):
    Path("out").mkdir()
    Path("out/job.log").write_text("mine")
    generated("@mark.unit\ndef test_x(): return [Example([9, 0, 0, 0, 0], 0)]")
    monitors = "callbacks=[diagnostics,behavior] +callbacks.behavior.suite=suite"
    run(f"{OWN} {monitors} attributor=tracin logger=[tensorboard,csv] output_dir=out")
    names = {path.name for path in Path("out").iterdir()}
    assert {name for name in names if not any(fnmatch(name, one) for one in PRODUCTS)} == {"job.log", "config.yaml"}
    assert Path("out/job.log").read_text() == "mine" and "tracin" in results()["lds"]


def test_runs_that_start_together_get_a_folder_each():
    def claim(_):
        with run_folder(Path("runs/same")) as folder:
            return folder.name

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(claim, range(24))) == {"same", *(f"same-{number}" for number in range(2, 25))}


def test_a_mistake_leaves_nothing_and_the_corrected_command_gets_the_folder(run):
    Path("out").mkdir()
    for folder in ("out", "new/deep/out"):
        with pytest.raises(SystemExit, match="trainer cannot be built"):
            run(f"{FIT} +trainer.max_epoch=1 output_dir={folder}")
    assert list(Path().rglob("*")) == [Path("out")]
    run(FIT)
    assert "val_loss" in results()["metrics"]
