"""Every task through every feature. The manual's table says what each cell must do, and this holds it to that."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lit_attrib as la
from lit_attrib.exceptions import InputError
from lit_attrib.reports.writer import ReportWriter
from tests.callbacks.helpers import validate
from tests.manual.pages import text_of
from tests.tasks.modules import CASES
from tests.toys import make_loop, trained

KINDS = ["classes", "multilabel", "regression", "tokens", "pixels"]
ROWS = [line.strip("| ").split(" | ") for line in text_of("tasks").splitlines() if line.count(" | ") == len(KINDS)]
TABLE = {row[0].replace("`", ""): dict(zip(KINDS, row[1:], strict=True)) for row in ROWS[1:]}


@pytest.fixture(scope="module", params=CASES)
def task(request, tmp_path_factory):
    case, folder = CASES[request.param], tmp_path_factory.mktemp("task")
    train, queries = case.loader(36), case.loader(12, seed=1, batch_size=5)
    torch.manual_seed(0)
    loop = make_loop(case.make_module, train, folder / "bank", {"max_epochs": 3}, num_subsets=8)
    module = trained(case.make_module(), train, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReportWriter, "figure", lambda *args: None)
        figures = validate(diagnostics := la.Diagnostics(dirpath=folder), queries, module)
    return SimpleNamespace(**locals(), table=diagnostics.table)


def diagnostics(task):
    task.table.save("table.safetensors")
    again = la.Diagnostics().report("table.safetensors")
    assert task.table.kind == task.case.kind and again.findings
    assert again.figures == pytest.approx({name: task.figures[f"val_{name}"] for name in again.figures}, nan_ok=True)
    assert (again.folder / "worst.json").exists() == (task.case.kind not in ("classes", "multilabel"))


def compare(task):
    validate(later := la.Diagnostics(), task.queries, trained(task.case.make_module(), task.train, 12))
    found = la.compare(task.table, later.table)
    loss = found.figures["rmse" if task.case.kind == "regression" else "nll"]
    assert found.samples == 12 and loss.b < loss.a and len(found.fixed) > len(found.broken)
    assert (found.save("comparison") / "changes.csv").exists() and f"{loss.b:.4f}" in str(found)


def lds(task):
    module = trained(task.case.make_module(), task.train, 3)
    scores = la.attribute("auto", module, task.train, task.queries, loop=task.loop, extra_models=2)
    truth = la.ground_truth(task.loop.run(), module, task.queries)
    assert truth.values.isfinite().all() and scores.values.shape == (36, 12) and scores.values.any(dim=0).all()
    assert np.isfinite(la.lds(scores, truth, resamples=0).mean)


def scores_by(method, task, **options):
    assert la.attribute(method, task.module, task.train, task.queries, **options).values.isfinite().all()


def tokens(task):
    frame = la.attribute_tokens(task.module, task.train, task.queries, sample=5, query=2)
    whole = la.attribute("ekfac", task.module, task.train, task.queries).values[5, 2].item()
    assert frame["score"].sum() == pytest.approx(whole, rel=1e-3) and frame["text"].str.strip().str.isalpha().all()


def blame(task):
    found = la.blame(task.case.make_module(), task.train, task.queries, task.loop, attributor="grad_dot", num_errors=2)
    proof = found.prove(remove=3, runs=2)
    assert (
        (found.errors["margin"] < 0).all() and proof["margin"].notna().all() and proof["removed"].tolist() == [0, 3, 3]
    )
    assert la.Blame.load(found.save("blame")).errors["label"].tolist() == found.errors["label"].tolist()
    assert len(found.edits(remove=3).apply(task.train.dataset)) == 33


def audit(task):
    found = la.audit(task.loop.run(), task.module, task.train, task.queries)
    assert found.train["p_wrong"].dropna().between(0, 1).all() and found.queries["wrong"].between(0, 1).all()
    assert len(la.Audit.load(found.save("audit")).train) == 36


def curate(task):
    edits = la.curate(task.loop, splits=2, policy="drop")
    assert edits.frame["p_wrong"].dropna().is_monotonic_decreasing and len(edits.frame) == 36
    edits.frame.loc[:1, "action"] = "drop"
    loaded = la.Edits.load(edits.report("edits"))
    gain = la.verify(task.loop, loaded, task.queries, runs=2)
    assert loaded.dropped == edits.dropped and gain.table[["before", "after"]].notna().all(axis=None)
    assert gain.before != gain.after or gain.measure == "accuracy"
    assert (gain.save("gain") / "findings.md").exists()


def relabel(task):
    new = {"classes": 1, "multilabel": {0: 1, 2: 0}, "regression": {0: 2.5}}.get(task.case.kind, 1)
    gain = la.verify(task.loop, la.Edits.of(relabel=dict.fromkeys(range(6), new)), task.queries, runs=2)
    assert (gain.table["change"] != 0).any()


def watched_by(make_callback, task):
    validate(callback := make_callback(), task.queries, task.module)
    assert len(callback.table)


def calibrate(task):
    assert la.calibrate(task.table)(task.table.logits).isfinite().all()


FEATURES = {
    "Diagnostics": diagnostics,
    "compare": compare,
    "ground_truth, lds, attribute": lds,
    'attribute("trak"), attribute("kernel_ensemble")': partial(scores_by, "trak"),
    "attribute_tokens": tokens,
    "blame and its proof": blame,
    "audit": audit,
    "curate, verify": curate,
    "Edits that relabel": relabel,
    "RegressionMonitor": partial(watched_by, la.RegressionMonitor),
    "ConfusionMonitor and the other monitors of classes": partial(watched_by, la.ConfusionMonitor),
    "ThresholdStopping on accuracy": partial(watched_by, partial(la.ThresholdStopping, {"accuracy": 0.01})),
    "ErrorSliceMonitor": partial(watched_by, la.ErrorSliceMonitor),
    "LabelMonitor": partial(watched_by, la.LabelMonitor),
    "calibrate": calibrate,
}


def test_the_manual_lists_every_feature():
    assert list(TABLE) == list(FEATURES)


@pytest.mark.usefixtures("no_pictures", "one_core")
@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_works_or_is_refused_by_name(task, feature):
    cell, run = TABLE[feature][task.case.kind], partial(FEATURES[feature], task)
    if cell == "refused":
        models = set(task.folder.rglob("run_*"))
        with pytest.raises(
            InputError, match=r"classification|regression|token prediction|segmentation|Tokens and masks"
        ):
            run()
        assert set(task.folder.rglob("run_*")) == models and not list(Path().rglob("*.csv"))
    elif cell == "warns":
        with pytest.warns(UserWarning, match="one label per sample"):
            run()
    else:
        assert cell == "yes"
        run()
