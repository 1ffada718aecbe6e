"""The diagnostics of tokens, pixels and regression, against scikit-learn, torchmetrics and SciPy."""

import math
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import LightningModule, Trainer
from scipy import stats
from sklearn import metrics as sk
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.functional import classification as tm
from torchmetrics.functional.text import perplexity

from lit_attrib import ConfusionMonitor, Diagnostics, RegressionMonitor, ThresholdStopping, compare, prediction_table
from lit_attrib.callbacks import summarising
from lit_attrib.exceptions import InputError
from lit_attrib.storage.stored import WORST, StoredResult
from tests.callbacks.helpers import Echo, no_loss, overconfident, read_csv, rows, validate
from tests.tasks.modules import WORDS, dice, flat_cross_entropy, next_token_loss, padded

Z, Y = overconfident(21 * 30)
Y = Y.masked_fill(torch.arange(len(Y)) % 7 == 0, -100)
TOKENS = Z.view(21, 30, 4), Y.view(21, 30)
PIXELS = Z.view(21, 6, 5, 4).movedim(-1, 1), Y.view(21, 6, 5)
VALUES = Z[:21, :2], (Z[:21, :2] + Z[:21, 2:]).masked_fill(Y[:42].view(21, 2) < 0, torch.nan)


def masked_error(outputs, targets):
    return F.mse_loss(outputs[~targets.isnan()], targets[~targets.isnan()])


def expected(kind):
    """What a pass over TOKENS, PIXELS or VALUES must log."""
    if kind == "regression":
        pairs = [(own[~own.isnan()], said[~own.isnan()]) for said, own in zip(VALUES[0].T, VALUES[1].T, strict=True)]
        measures = {"mae": sk.mean_absolute_error, "rmse": sk.root_mean_squared_error, "r2": sk.r2_score}
        return {name: np.mean([measure(*pair) for pair in pairs]) for name, measure in measures.items()}
    p, y = Z[Y >= 0].softmax(1), Y[Y >= 0]
    figures = {
        "accuracy": sk.accuracy_score(y, p.argmax(1)),
        "f1": sk.f1_score(y, p.argmax(1), average="macro"),
        "nll": sk.log_loss(y, p),
        "brier": sk.brier_score_loss(y, p),
        "ece": tm.multiclass_calibration_error(p, y, 4, 15).item(),
        "mce": tm.multiclass_calibration_error(p, y, 4, 15, "max").item(),
        "samples": len(y),
    }
    if kind == "tokens":
        return figures | {"perplexity": perplexity(*TOKENS, ignore_index=-100).item()}
    return figures | {"iou": sk.jaccard_score(y, p.argmax(1), average="macro"), "dice": figures["f1"]}


def assert_figures(found, kind):
    assert {name: found[name] for name in expected(kind)} == pytest.approx(expected(kind), rel=1e-5)


def worst():
    (path,) = Path().rglob("worst.json")
    return StoredResult.read(WORST, path)


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("limit", [None, "MOST_LOGITS", "MOST_CLASSES"])
def test_tokens_have_the_same_figures_with_and_without_their_logits(limit, batch_size, monkeypatch, no_pictures):
    if limit:
        monkeypatch.setattr(summarising, limit, 1000 if limit == "MOST_LOGITS" else 3)
    callbacks = [monitor := Diagnostics(), ThresholdStopping({"accuracy": 0.1, "nll": 9})]
    figures = validate(callbacks, rows(*TOKENS, batch_size), Echo(flat_cross_entropy))
    assert_figures(figures, "tokens")
    assert monitor.matrix.tolist() == sk.confusion_matrix(Y[Y >= 0], Z[Y >= 0].argmax(1)).tolist()
    assert monitor.table.logits.shape == (540, 0 if limit else 4) and math.isnan(figures["auroc"]) == bool(limit)
    assert ("NaN, because so many tokens" in next(Path().rglob("findings.md")).read_text()) == bool(limit)


@pytest.mark.filterwarnings("ignore:The rows that the step scores")
def test_tokens_that_are_picked_before_the_last_layer_are_summarised_too(monkeypatch, no_pictures):
    monkeypatch.setattr(summarising, "MOST_LOGITS", 1000)
    monkeypatch.setattr(summarising, "MOST_CLASSES", 3)
    sparse = Echo(lambda z, y: F.cross_entropy(z[y >= 0] @ torch.eye(4).to(z), y[y >= 0]))
    figures, wanted = validate(monitor := Diagnostics(), rows(*TOKENS, 8), sparse), expected("tokens")
    del wanted["perplexity"]
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted, rel=1e-5)
    assert monitor.table.logits.shape == (540, 0)
    validate(monitor, rows(Z, Y))
    assert monitor.table.logits.shape == (540, 4)


def test_a_vocabularys_matrix_is_sparse(no_pictures):
    z, y = torch.randn(2, 3, 5000), torch.randint(5000, (2, 3))
    validate(monitor := Diagnostics(), rows(z, y), Echo(flat_cross_entropy))
    assert sorted(monitor.matrix.indices().T.tolist()) == sorted(torch.stack([y, z.argmax(2)], 2).view(-1, 2).tolist())


PIXEL_LOSSES = {
    "plain": F.cross_entropy,
    "none": no_loss,
    "flattened": lambda z, y: F.cross_entropy(z.permute(0, 2, 3, 1).reshape(-1, 4), y.view(-1)),
    "masked": lambda z, y: F.cross_entropy(z.permute(0, 2, 3, 1)[y >= 0], y[y >= 0]),
}


@pytest.mark.parametrize(("loss", "batch_size"), list(zip(PIXEL_LOSSES, [1, 4, 8, 21], strict=True)))
def test_pixels(loss, batch_size, no_pictures):
    assert_figures(validate(monitor := Diagnostics(), rows(*PIXELS, batch_size), Echo(PIXEL_LOSSES[loss])), "pixels")
    assert monitor.matrix.tolist() == sk.confusion_matrix(Y[Y >= 0], Z[Y >= 0].argmax(1)).tolist()
    iou = sk.jaccard_score(Y[Y >= 0], Z[Y >= 0].argmax(1), average=None)
    assert [float(row["iou"]) for row in read_csv("classification_per_class.csv")] == pytest.approx(iou)
    losses = torch.stack([F.cross_entropy(z[None], y[None]) for z, y in zip(*PIXELS, strict=True)])
    assert list(worst().previews["truth"]) == losses.argsort(descending=True)[:12].tolist()


def test_pooling_pixels_takes_no_room_for_every_pair_of_classes():
    z, y = torch.randn(2, 3000, 4, 5), torch.randint(-1, 3000, (2, 4, 5))
    y[0, 0], y[1, 0] = -1, z[1, :, 0].argmax(0)
    tracemalloc.start()
    try:
        table, peak = prediction_table(z, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    found = torch.stack([table.labels, table.predictions], 1).repeat_interleave(table.counts, 0)
    assert sorted(found.tolist()) == sorted(torch.stack([y, z.argmax(1)], -1)[y >= 0].tolist()) and peak < 3000**2


def test_volumes_probabilities_and_other_bins(no_pictures):
    volumes = rows(PIXELS[0].softmax(1).view(21, 4, 2, 3, 5), PIXELS[1].view(21, 1, 2, 3, 5))
    figures = validate(monitor := Diagnostics(num_bins=7), volumes, Echo(no_loss))
    assert figures["ece"] == pytest.approx(
        tm.multiclass_calibration_error(Z[Y >= 0].softmax(1), Y[Y >= 0], 4, 7).item(), rel=1e-5
    )
    with pytest.raises(InputError, match="105 bins"):
        Diagnostics(num_bins=10).report(monitor.table)


BINARY_LOSSES = {
    "channel": lambda z, y: F.binary_cross_entropy_with_logits(z, y[:, None]),
    "squeezed": lambda z, y: F.binary_cross_entropy_with_logits(z[:, 0], y),
    "flattened": lambda z, y: F.binary_cross_entropy_with_logits(z.flatten(1), y.flatten(1)),
    "probabilities": lambda z, y: F.binary_cross_entropy(z.sigmoid().view(-1), y.view(-1)),
    "dice": dice,
}


@pytest.mark.parametrize("loss", BINARY_LOSSES)
def test_binary_masks(loss, no_pictures):
    z, y = PIXELS[0][:, :1], (PIXELS[1] == 0).double()
    figures = validate(monitor := Diagnostics(threshold=0.7), rows(z, y), Echo(BINARY_LOSSES[loss]))
    truth, said = y.flatten(), z.flatten().sigmoid() > 0.7
    assert monitor.matrix.tolist() == sk.confusion_matrix(truth, said).tolist()
    assert [figures["iou"], figures["dice"]] == pytest.approx([sk.jaccard_score(truth, said), sk.f1_score(truth, said)])


def test_pixels_without_a_prediction_count_as_wrong(no_pictures):
    z = PIXELS[0].index_fill(0, torch.tensor(3), torch.nan)
    with pytest.warns(UserWarning, match=r"25 pixels have a NaN.*index 3"):
        figures = validate(Diagnostics(), rows(z, PIXELS[1]))
    right = (PIXELS[0].argmax(1) == PIXELS[1]).index_fill(0, torch.tensor(3), False)
    assert figures["accuracy"] == pytest.approx(right.sum() / 540) and figures["invalid"] == 25


def test_several_masks_an_image_are_refused():
    with pytest.raises(InputError, match="several masks for each image"):
        validate(Diagnostics(), rows(PIXELS[0], (PIXELS[0] > 0).double()), Echo(F.binary_cross_entropy_with_logits))


@pytest.mark.parametrize("batch_size", [1, 8])
def test_regression_with_missing_targets(batch_size, no_pictures):
    assert_figures(validate(Diagnostics(), rows(*VALUES, batch_size), Echo(masked_error)), "regression")
    first, errors = worst().tables["errors"].iloc[0], VALUES[0] - VALUES[1]
    assert first["error"] == errors[first["index"], int(first["output"])]
    assert abs(first["error"]) == errors[:, int(first["output"])].nan_to_num().abs().max()


def test_a_regression_ignores_a_whole_number():
    table = prediction_table([1.5, 2.0, 7.0], [1, -999, 5], task="regression", ignore_index=-999)
    assert table.to_frame()["error"].tolist() == [0.5, 2.0]


def test_intervals_and_whole_number_targets():
    y = torch.randint(50, (400,)).double()
    outputs = torch.stack([y + 2 * torch.randn(400), 1 + torch.rand(400)], 1)
    figures = validate(Diagnostics(), rows(outputs, y), Echo(lambda z, y: F.gaussian_nll_loss(z[:, 0], y, z[:, 1])))
    normal = stats.norm(outputs[:, 0], outputs[:, 1].sqrt())
    low, high = normal.interval(0.8)
    assert figures["coverage_80"] == np.mean((low <= y.numpy()) & (y.numpy() <= high))
    assert figures["nll"] == pytest.approx(-normal.logpdf(y).mean())
    assert "too narrow" in next(Path().rglob("findings.md")).read_text()
    assert {path.name for path in Path().rglob("*.png")} == {"regression_intervals.png", "regression_residuals.png"}


def test_a_classifiers_squared_error_leaves_it_a_classifier(no_pictures):
    brier = Echo(lambda z, y: F.mse_loss(z.softmax(1), F.one_hot(y, 4).to(z)))
    validate(monitor := Diagnostics(), rows(Z[Y >= 0], Y[Y >= 0]), brier)
    assert monitor.table.task == "multiclass"


@pytest.mark.parametrize("classes", [3, 8])
def test_the_worst_span_is_text(classes):
    """With 3 classes it is a tagger, whose words are its input, and with 8 a masked language model."""

    class Sure(Echo):
        def validation_step(self, batch, batch_idx):
            flat_cross_entropy(5.0 * F.one_hot(batch[0] % classes, classes), batch[1])

    texts = [torch.tensor([1, 2, 4, 6, 1, 7]), torch.tensor([1, 3, 5])]
    labels = [texts[0] % classes, torch.tensor([-100, 2, -100])]
    validate(
        Diagnostics(tokenizer=WORDS), DataLoader(list(zip(texts, labels, strict=True)), 2, collate_fn=padded), Sure()
    )
    spans, tokens = worst().tables["spans"], worst().tables["tokens"].query("span == 0")
    assert spans["text"].tolist() == ["the dog" if classes == 3 else "the cat", "the cat sat on the mat"]
    assert tokens["loss"].tolist() == pytest.approx([np.nan, math.log(math.e**5 + classes - 1)], nan_ok=True)
    assert len(list(Path().rglob("worst_spans.png"))) == 1


@pytest.mark.parametrize("shifted_by", ["the step", "the dataset"])
@pytest.mark.parametrize("prompt", [1, 4])
def test_a_causal_models_span_has_every_word_of_its_prompt(shifted_by, prompt, no_pictures):
    class Causal(Echo):
        def validation_step(self, batch, batch_idx):
            loss = next_token_loss if shifted_by == "the step" else flat_cross_entropy
            loss(5.0 * F.one_hot(batch[0], 8), batch[1])

    text = torch.tensor([[1, 2, 4, 6, 1, 7]])
    labels = text.masked_fill(torch.arange(6) < prompt, -100)
    data = rows(text, labels) if shifted_by == "the step" else rows(text[:, :-1], labels[:, 1:])
    validate(Diagnostics(tokenizer=WORDS), data, Causal())
    assert worst().tables["spans"]["text"].tolist() == ["the cat sat on the mat"]
    assert worst().tables["tokens"]["loss"].isna().tolist() == [True] * prompt + [False] * (6 - prompt)


def test_blank_tokens_can_be_seen(no_pictures):
    data = rows(torch.eye(3)[[1, 1]].mul(9)[None], [[0, 0]])
    validate(ConfusionMonitor(tokenizer=["\n", " ", "a"]), data, Echo(flat_cross_entropy))
    assert '"\\n" taken for "␣"' in next(Path().rglob("findings.md")).read_text("utf-8").replace("\\\\", "\\")


def test_the_worst_images_are_drawn():
    validate(Diagnostics(class_names=["$a", "b", "c", "d"]), rows(*PIXELS))
    assert len(list(Path().rglob("worst_images.png"))) == 1
    index, (z, y) = worst().tables["images"]["index"][0], PIXELS
    truth, said = (np.asarray(worst().previews[name][index]) for name in ("truth", "prediction"))
    assert np.array_equal((truth == said).all(axis=2), z[index].argmax(0) == y[index])


@given(st.integers(0, 99), st.sampled_from(["tokens", "pixels", "regression"]))
def test_compare_has_each_tasks_figures(seed, kind):
    z, y = {"tokens": TOKENS, "pixels": PIXELS, "regression": VALUES}[kind]
    worse = z + 9 * torch.randn(z.shape, generator=torch.Generator().manual_seed(seed))
    tables = (prediction_table(own, y, task="regression" if kind == "regression" else "auto") for own in (worse, z))
    with patch("lit_attrib.mistakes.comparison._RESAMPLES", 20):
        found = compare(*tables)
    shared = found.figures.keys() & expected(kind).keys()
    assert {name: found.figures[name].b for name in shared} == pytest.approx(
        {name: expected(kind)[name] for name in shared}, rel=1e-5
    )
    assert len(shared) >= 3 and "A is better" not in str(found) and "B is better" in str(found)


def test_other_masks_and_other_tasks_are_not_compared():
    table = prediction_table(*PIXELS)
    with pytest.raises(InputError, match="labels differ"):
        compare(table, prediction_table(PIXELS[0], PIXELS[1].flip(0)))
    with pytest.raises(InputError, match="segmentation and token prediction"):
        compare(table, prediction_table(*TOKENS))


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("shape", [(5,), (5, 2)])
def test_a_bare_squeeze_of_a_last_batch_of_one(shape):
    class Squeezing(LightningModule):
        def validation_step(self, batch, batch_idx):
            return F.mse_loss(batch[0].reshape(len(batch[0]), -1).squeeze(), batch[1])

    said, true, monitor = torch.randn(shape), torch.randn(shape), RegressionMonitor()
    trainer = Trainer(callbacks=[monitor], logger=False, enable_progress_bar=False, accelerator="cpu")
    trainer.validate(Squeezing(), DataLoader(TensorDataset(said, true), 2), verbose=False)
    (mae,) = (value for name, value in trainer.callback_metrics.items() if name.endswith("/mae"))
    assert float(mae) == pytest.approx(sk.mean_absolute_error(true, said), rel=1e-5)
