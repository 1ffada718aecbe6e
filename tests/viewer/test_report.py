"""report.html, and the previews that a pass stores for it."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from lit_attrib import CalibrationMonitor, Diagnostics, load_scores
from lit_attrib.reports.summary import main_figures
from lit_attrib.viewer import page
from tests.callbacks.helpers import overconfident, validate
from tests.run.conftest import run as run
from tests.viewer.helpers import Given, given, parts_in

pytestmark = pytest.mark.usefixtures("no_pictures")
LOGITS, LABELS = overconfident(600)
TEXTS = [f"</script><b>{number}" for number in range(600)]


def report_of(callback, inputs=TEXTS):
    validate(callback, given(inputs, LOGITS, LABELS), Given())
    (report,) = Path().rglob("report.html")
    return report


def test_previews_are_bounded_and_hold_the_worst_of_every_cell():
    report = report_of(Diagnostics(previews=60))
    previews = parts_in(report)["previews:."]["previews"]
    assert len(previews) == 60 and all(one == {"text": TEXTS[int(index)]} for index, one in previews.items())
    losses = torch.nn.functional.cross_entropy(LOGITS, LABELS, reduction="none")
    cells = 4 * LABELS + LOGITS.argmax(dim=1)
    assert {str(int(losses.where(cells == cell, -1).argmax())) for cell in cells.unique()} <= previews.keys()
    assert report.read_text().count("</script>") == 2 and "<b>" not in report.read_text()


@pytest.mark.parametrize("callback", [lambda: Diagnostics(previews=0), CalibrationMonitor])
def test_a_report_can_be_had_without_any_sample(callback):
    assert parts_in(report_of(callback())).keys() == {"findings:.", "predictions:."}


def test_pictures_are_small_and_their_normalisation_is_undone():
    grey = torch.zeros(3, 120, 240)
    report = report_of(Diagnostics(previews=3, per_class=0, mean=0.5, std=0.2), [grey] * 600)
    for preview in parts_in(report)["previews:."]["previews"].values():
        picture = Image.open(io.BytesIO(base64.b64decode(preview["picture"].partition(",")[2])))
        assert picture.size == (96, 48) and np.asarray(picture).mean() == pytest.approx(128, abs=2)


def test_what_does_not_fit_is_left_out_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr(page, "MOST_BYTES", 25_000)
    report = report_of(Diagnostics())
    parts = parts_in(report)
    assert "did not fit" in parts["previews:."]["problem"] and parts["predictions:."]["total"] == 600
    assert report.stat().st_size < Path(page.__file__).with_name("app.js").stat().st_size + 27_000


def test_runs_are_compared_by_the_main_figure_of_their_task():
    logged = {"regression/rmse": 0.5, "regression/bias": 0.1, "tokens/perplexity": 9.0, "segmentation/iou": 0.25}
    metrics = {f"{stage}_{key}": value + (stage == "val") for stage in ("val", "test") for key, value in logged.items()}
    assert main_figures({"metrics": metrics}) == {"rmse": 0.5, "perplexity": 9.0, "iou": 0.25}


def test_a_runs_report_has_its_last_pass_and_each_methods_queries(run):
    own = "model=custom model._target_=tests.toys.Toy data=custom data._target_=tests.toys.Blobs trainer.max_epochs=2"
    bank = "retrain.num_subsets=5 retrain.runs_per_subset=1 retrain.devices=1"
    run(f"{own} {bank} stages=lds attributor=grad_dot callbacks=diagnostics output_dir=out")
    parts = parts_in(Path("out/report.html"))
    (table,) = (name for name in parts if name.startswith("predictions:"))
    board, scores = parts["leaderboard:figures"], load_scores("out/scores/grad_dot.safetensors").values
    correlations = dict(zip(board["queries"]["query"], board["queries"]["lds:grad_dot"], strict=True))
    assert "val_epoch001" in table and len(board["details"]) > 2
    assert correlations[board["details"][0]["query"]] == min(correlations.values())
    for one in board["details"]:
        assert stats.spearmanr(one["predicted"], one["actual"]).statistic == pytest.approx(correlations[one["query"]])
        assert one["helpful"][0] == scores[:, one["query"]].argmax()
        assert str(one["harmful"][0]) in board["previews"]["train"]
