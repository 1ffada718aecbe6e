"""Tables from anyone's arrays, and diagnostics from a table."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, f1_score, log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader

from lit_attrib import Diagnostics, PredictionTable, prediction_table
from lit_attrib.exceptions import InputError
from lit_attrib.storage.tensors import write_tensors
from tests.callbacks.helpers import overconfident, read_csv, validate
from tests.callbacks.test_files import Folder, ReadsLogits

Z, Y = overconfident(40)


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy, torch.Tensor.tolist, list, pd.DataFrame])
def test_any_container_gives_the_same_table(form):
    table = prediction_table(form(Z), form(Y))
    assert torch.equal(table.logits, Z) and torch.equal(table.labels, Y) and table.index.tolist() == list(range(40))


def test_a_scikit_learn_model_is_reported_on(no_pictures):
    iris = load_iris()
    x, y = iris.data[:, :2], iris.target_names[iris.target]
    model, diagnostics = LogisticRegression().fit(x, y), Diagnostics()
    report = diagnostics.report(prediction_table(model.predict_proba(x), y, class_names=model.classes_))
    assert report.figures["calibration/nll"] == pytest.approx(log_loss(y, model.predict_proba(x)))
    assert report.figures["classification/f1"] == pytest.approx(f1_score(y, model.predict(x), average="macro"))
    assert np.array_equal(diagnostics.matrix, confusion_matrix(y, model.predict(x)))
    assert f"Accuracy is {model.score(x, y):.1%}" in str(report) and '"virginica" taken for "versicolor"' in str(report)


def test_unknown_labels_and_broken_rows_are_left_out_and_keep_their_indices():
    with pytest.warns(UserWarning, match="1 rows have a NaN"):
        table = prediction_table([2.0, np.nan, -1.0, 0.3], [True, False, -100, 0], index=[9, 8, 7, 6], threshold=0.6)
    assert (table.task, table.index.tolist(), table.predictions.tolist(), table.invalid) == (
        "binary",
        [6, 9],
        [0, 1],
        1,
    )
    assert table.invalid_rows.index.tolist() == [8]


def test_a_stored_table_keeps_its_invalid_rows_and_its_ignored_class(no_pictures):
    table = PredictionTable.load(Path(__file__).parents[1] / "compatibility/stored/predictions_2.safetensors")
    assert (table.index.tolist(), table.invalid_rows.index.tolist(), table.ignored_classes) == ([0, 1, 3], [2], [0])
    report = Diagnostics().report(table)
    assert report.figures["classification/recall"] == 0.5 and "1 rows have a NaN" in report.findings[0]


def test_a_table_that_has_only_the_number_of_its_invalid_rows_counts_them_too(no_pictures):
    figures = Diagnostics().report(replace(prediction_table(Z, Z.argmax(1)), invalid=10)).figures
    assert figures["classification/accuracy"] == 0.8


@pytest.mark.parametrize(
    ("logits", "labels", "options", "message"),
    [
        (Z, Y[:-1], {}, r"\(40, 4\) with labels \(39,\) fit no task. Give logits"),
        (Z, Y + 1, {}, "label 4 is none of the model's classes 0 to 3. Give logits"),
        (Y, Y, {}, "look like predicted classes"),
        ([0.5, -2.0], [-1, -1], {}, "All labels are negative"),
        (Z, Y, {"class_names": [3, 2, 1, 0]}, "a name or a position"),
        (Z, torch.arange(40) % 5, {"class_names": [1, 2, 3, 4]}, "label 4 is none of the model's classes"),
        (Z, Y, {"task": "multilabel"}, "does not fit 4 outputs with 1 labels"),
        (list(Z.split(16)), Y, {}, "Concatenate batches"),
        ([], [], {}, "holds no samples"),
        (None, Y, {}, "logits is no array of numbers"),
        (Z, Y - 9, {}, "All labels are negative"),
        (Z, ["cat"] * 40, {}, "'cat' is not in class_names"),
        (Z, Y, {"class_names": ["a"]}, "1 names for 4 classes"),
        (Z, Y, {"index": [1, 2]}, "for each of the 40 samples"),
        (Z, Y, {"outputs": "probabilities"}, "no probabilities"),
        (Z, Y, {"threshold": 50}, "threshold is a probability"),
    ],
)
def test_bad_arrays_are_refused(logits, labels, options, message):
    with pytest.raises(InputError, match=message):
        prediction_table(logits, labels, **options)


def test_the_command_redoes_what_the_callback_did(command):
    dataset = Folder()
    Path("pictures").mkdir()
    for path, _ in dataset.samples:
        Image.new("RGB", (8, 8)).save(path)
    logged = validate(Diagnostics(dirpath="logs/diagnostics"), DataLoader(dataset, 8), ReadsLogits())
    status, out, _ = command("report logs")
    (original,) = Path("logs/diagnostics").iterdir()
    saved = json.loads(Path("report/report.json").read_text())
    assert status == 0 and saved["format"] == "lit_attrib.report/1" and all(line in out for line in saved["findings"])
    assert {f"val_{key}": value for key, value in saved["figures"].items()} == {
        key: value for key, value in logged.items() if key.startswith("val_")
    }
    for path in [*original.glob("*.csv"), *original.glob("c*.png")]:
        assert Path("report", path.name).read_bytes() == path.read_bytes()
    assert {"0_summary/card", "false_positives/grid"} <= set(EventAccumulator("report").Reload().Tags()["images"])


def test_without_its_files_a_table_still_lists_its_mistakes(no_pictures):
    table = replace(prediction_table(Z, Y), sources=["gone.png"] * 40, partial="it was bad")
    first, second = (Diagnostics().report(table) for _ in range(2))
    assert (first.folder.name, second.folder.name) == ("report", "report-2") and first.findings[0].startswith("PARTIAL")
    assert len(read_csv("report/false_positives.csv")) == (Z.argmax(1) != Y).sum()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere", "There is no nowhere"),
        ("empty", "is no run and holds no predictions"),
        ("table.csv", "prediction_table(logits, labels)"),
        ("cut.safetensors", "cannot be read"),
        ("weights.safetensors", "is not a lit_attrib.predictions file"),
        ("hollow.safetensors", "no whole prediction table"),
        ("uneven.safetensors", "columns differ in length"),
        ("later.safetensors", "Upgrade lit_attrib"),
    ],
)
def test_a_bad_table_ends_in_one_message(name, message, command):
    table = prediction_table(Z, Y)
    table.save("good.safetensors")
    replace(table, labels=Y[:5]).save("uneven.safetensors")
    Path("empty").mkdir()
    Path("table.csv").write_text("a,b\n")
    Path("cut.safetensors").write_bytes(Path("good.safetensors").read_bytes()[:-9])
    for stem, kind in {
        "weights": "pt",
        "hollow": "lit_attrib.predictions/1",
        "later": "lit_attrib.predictions/99",
    }.items():
        write_tensors(f"{stem}.safetensors", {"logits": Z}, {"format": kind})
    for arguments in (f"report {name}", f"compare good.safetensors {name}"):
        status, out, err = command(arguments)
        assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert not Path("report").exists() and len(PredictionTable.load("good.safetensors")) == 40
