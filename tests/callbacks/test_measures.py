"""The figures against outside references, and the inputs that break other tools."""

import math

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.integrate import trapezoid
from sklearn import metrics as sk
from torch.nn import functional as F
from torchmetrics import MetricCollection
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

from lit_attrib import (
    CalibrationMonitor,
    ClassificationMonitor,
    ConfusionMonitor,
    Diagnostics,
    ExpectedCalibrationError,
    MaximumCalibrationError,
    prediction_table,
)
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.calibration_errors import as_figure
from tests.callbacks.helpers import Echo, no_loss, overconfident, read_csv, rows, validate

pytestmark = pytest.mark.usefixtures("no_pictures")
Z, Y = overconfident()
P = Z.softmax(1)


def test_against_torchmetrics_and_scikit_learn():
    monitor = Diagnostics()
    found = validate(monitor, rows(Z, Y))
    for name, norm in [("ece", "l1"), ("mce", "max"), ("rms", "l2")]:
        assert found[name] == pytest.approx(multiclass_calibration_error(P, Y, 4, 15, norm).item(), abs=1e-6)
    by_class = [binary_calibration_error(P[:, k].contiguous(), (k == Y).long(), 15).item() for k in range(4)]
    assert found["classwise_ece"] == pytest.approx(np.mean(by_class), abs=1e-6)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(Y, P.argmax(1), average="macro")
    expected = {
        "val_calibration/nll": F.cross_entropy(Z, Y).item(),
        "val_calibration/brier": sk.brier_score_loss(Y, P, labels=range(4), scale_by_half=False),
        "val_classification/accuracy": sk.accuracy_score(Y, P.argmax(1)),
        "val_classification/precision": precision,
        "val_classification/recall": recall,
        "val_classification/f1": f1,
        "val_classification/auroc": sk.roc_auc_score(Y, P, multi_class="ovr"),
        "val_classification/average_precision": sk.average_precision_score(F.one_hot(Y), P),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-12)
    assert (
        monitor.matrix.dtype == torch.int64 and monitor.matrix.tolist() == sk.confusion_matrix(Y, P.argmax(1)).tolist()
    )
    recalls = [float(line["recall"]) for line in read_csv("classification_per_class.csv")]
    assert recalls == pytest.approx(sk.recall_score(Y, P.argmax(1), average=None))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.integers(0, 999))
def test_ranking_measures_with_ties(seed):
    z, y = overconfident(60, 2, seed)
    z = z[:, 1].sub(z[:, 0]).round().clamp(-3, 3)
    found = validate(ClassificationMonitor(), rows(z, y.double()), Echo(F.binary_cross_entropy_with_logits))
    assert found["positive_class_auroc"] == pytest.approx(sk.roc_auc_score(y, z), abs=1e-12)
    assert found["positive_class_average_precision"] == pytest.approx(sk.average_precision_score(y, z), abs=1e-12)


def test_equal_mass_debiased_and_smooth_by_their_definitions():
    found = validate(CalibrationMonitor(num_bins=7), rows(Z, Y))
    c, a = P.max(1).values.numpy(), (P.argmax(1) == Y).double().numpy()
    runs = np.array_split(np.argsort(c), 7)
    assert found["equal_mass_ece"] == pytest.approx(sum(abs((a - c)[run].sum()) for run in runs) / 300)
    terms = [len(r) / 300 * ((a - c)[r].mean() ** 2 - a[r].mean() * (1 - a[r].mean()) / (len(r) - 1)) for r in runs]
    assert found["debiased_rms"] == pytest.approx(math.sqrt(sum(terms)))
    t, width = np.linspace(0, 1, 2001)[:, None], found["smooth_ece"]
    kernel = sum(stats.norm.pdf(t, image, width) for image in (c, -c, 2 - c))
    assert trapezoid(np.abs((kernel * (a - c)).mean(axis=1)), t[:, 0]) == pytest.approx(width, abs=1e-4)


def test_tied_confidences_share_an_equal_mass_bin():
    found = validate(CalibrationMonitor(), rows(torch.tensor([[0.75, 0.25]]).log().expand(40, 2), [0] * 30 + [1] * 10))
    assert found["equal_mass_ece"] == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("n", [40, 1000])
def test_the_noise_floor_is_what_redrawn_outcomes_score(n):
    z, y = overconfident(n)
    c = z.softmax(1).max(1).values.numpy()
    gaps = (np.random.default_rng(0).random((4000, n)) < c) - c
    simulated = np.abs(gaps @ np.eye(15)[np.ceil(c * 15).astype(int) - 1]).sum(axis=1).mean() / n
    assert validate(CalibrationMonitor(), rows(z, y, 500))["ece_floor"] == pytest.approx(simulated, rel=0.03)


def test_the_temperature_is_the_best_and_is_judged_on_held_out_samples():
    z, y = overconfident(4000)
    found = validate(CalibrationMonitor(), rows(z, y, 500))
    best = optimize.minimize_scalar(
        lambda t: F.cross_entropy(z / t, y).item(), bounds=(0.1, 10), options={"xatol": 1e-9}
    )
    assert found["temperature"] == pytest.approx(best.x, rel=1e-5) == pytest.approx(2, rel=0.1)
    assert best.fun < found["nll_after_temperature"] < found["nll"]
    assert found["ece_after_temperature"] < found["ece"] / 4


def test_no_figure_depends_on_batch_size_or_order():
    first = validate(Diagnostics(), rows(Z, Y, 300))
    for options in [{"batch_size": 1}, {"batch_size": 7, "shuffle": True}]:
        assert validate(Diagnostics(), rows(Z, Y, **options)) == first


def test_a_confidence_of_one_is_in_the_last_bin():
    data = rows(torch.tensor([[0.95, 0.05], [1, 0]], dtype=torch.float64), [0, 1])
    with pytest.warns(UserWarning, match="probability of exactly 0"):
        assert validate(CalibrationMonitor(10), data, Echo(no_loss))["ece"] == pytest.approx(0.475)


def test_a_confidence_on_an_edge_is_in_the_bin_below():
    data = rows(torch.tensor([[0.8, 0.2], [0.75, 0.25], [0.6, 0.4], [0.55, 0.45]], dtype=torch.float64), [0, 1, 0, 1])
    assert validate(CalibrationMonitor(10), data, Echo(no_loss))["ece"] == pytest.approx((0.55 + 0.15) / 4)


@pytest.mark.parametrize("loss", [F.cross_entropy, no_loss])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_logits_that_look_like_probabilities(batch_size, loss):
    data = rows([[0.9, 0.1], [3, -1]], [0, 0], batch_size)
    assert validate(CalibrationMonitor(), data, Echo(loss))["ece"] == pytest.approx(0.164, abs=5e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rows_give_their_float64_figures(dtype):
    z, y = overconfident(100_000)
    half, wide = (rows(values.view(10, -1, 4), y.view(10, -1), 5) for values in (z.to(dtype), z.to(dtype).double()))
    assert validate(CalibrationMonitor(), half, Echo(no_loss)) == validate(CalibrationMonitor(), wide, Echo(no_loss))


def test_uint8_labels_do_not_overflow():
    monitor = ConfusionMonitor()
    validate(monitor, rows(5 * torch.eye(17)[[16]], torch.tensor([16], dtype=torch.uint8)))
    assert monitor.matrix[16, 16] == monitor.matrix.sum() == 1


@pytest.mark.parametrize(
    ("ignored", "loss"), [(-100, F.cross_entropy), (255, torch.nn.CrossEntropyLoss(ignore_index=255))]
)
def test_an_ignored_label_is_not_counted(ignored, loss):
    monitor = Diagnostics()
    assert validate(monitor, rows(Z[:2], [0, ignored]), Echo(loss))["samples"] == monitor.matrix.sum() == 1


def test_a_thousand_classes_need_no_operation_that_deterministic_mode_slows():
    monitor, (z, y) = ConfusionMonitor(), overconfident(64, 1000)
    try:
        with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
            validate(monitor, rows(z, y, 64), deterministic=True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 1e7  # a batch x C^2 table is 5e8
    assert monitor.matrix.shape == (1000, 1000) and monitor.matrix.sum() == 64


def test_classes_that_never_occur():
    monitor = Diagnostics()
    found = validate(monitor, rows([[3.0, 0, 0]] * 4, [0] * 4))
    assert monitor.matrix.tolist() == [[4, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert found["f1"] == 1 and math.isnan(found["auroc"])
    assert validate(monitor, rows([[3.0, 0, 0], [0, 3, 0]], [0, 1]))["auroc"] == 1


def test_no_samples():
    monitor = Diagnostics()
    with pytest.warns(UserWarning, match="No labelled sample") as caught:
        found = validate(monitor, rows(Z[:3], [-100] * 3))
    assert len([warning for warning in caught if "lit_attrib" in warning.filename]) == 1
    assert math.isnan(found["ece"]) and math.isnan(found["accuracy"]) and monitor.matrix.tolist() == [[0] * 4] * 4


def test_an_empty_stream():
    class Nothing(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(())

    monitor = Diagnostics(class_names=["a", "b", "c"])
    with pytest.warns(UserWarning, match="No labelled sample"):
        assert math.isnan(validate(monitor, torch.utils.data.DataLoader(Nothing()))["ece"])
    assert monitor.matrix.tolist() == [[0] * 3] * 3


@pytest.mark.parametrize("scale", [1, 40, 1000])
def test_large_logits_keep_their_order(scale):
    z, y = 60 + scale * (Z[:, 1] - Z[:, 0]), (Y == 1).double()
    binary = validate(ClassificationMonitor(), rows(z, y, 100), Echo(F.binary_cross_entropy_with_logits))
    assert binary["auroc"] == pytest.approx(sk.roc_auc_score(y, z), abs=1e-12)
    assert binary["positive_class_average_precision"] == pytest.approx(sk.average_precision_score(y, z), abs=1e-12)
    z = scale * Z.numpy()
    log_odds = np.transpose([z[:, k] - special.logsumexp(np.delete(z, k, 1), axis=1) for k in range(4)])
    found = validate(ClassificationMonitor(), rows(z, Y, 100))
    assert found["auroc"] == pytest.approx(sk.roc_auc_score(F.one_hot(Y), log_odds), abs=1e-12)
    assert found["average_precision"] == pytest.approx(sk.average_precision_score(F.one_hot(Y), log_odds), abs=1e-12)


def test_equal_probabilities_tie_whatever_the_other_classes_have():
    votes = (1 + np.random.default_rng(0).multinomial(6, P.numpy())) / 10
    found = Diagnostics().report(prediction_table(votes, Y)).figures
    assert found["classification/auroc"] == pytest.approx(sk.roc_auc_score(Y, votes, multi_class="ovr"), abs=1e-12)
    assert found["classification/average_precision"] == pytest.approx(sk.average_precision_score(F.one_hot(Y), votes))


@pytest.mark.parametrize("route", ["loss", "option", "table"])
def test_an_ignored_class_is_in_no_mean_over_classes(route):
    if route == "table":
        prediction_table(Z, Y, ignore_index=0).save("table.safetensors")
        found = {key.partition("/")[2]: v for key, v in Diagnostics().report("table.safetensors").figures.items()}
    elif route == "loss":
        found = validate(Diagnostics(), rows(Z, Y), Echo(torch.nn.CrossEntropyLoss(ignore_index=0)))
    else:
        found = validate(Diagnostics(ignore_index=0), rows(Z, Y), Echo(no_loss))
    p, y = P[Y > 0], Y[Y > 0]
    expected = sk.precision_recall_fscore_support(y, p.argmax(1), labels=[1, 2, 3], average="macro")[:3]
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    by_class = [binary_calibration_error(p[:, k].contiguous(), (k == y).long(), 15).item() for k in (1, 2, 3)]
    assert found["classwise_ece"] == pytest.approx(np.mean(by_class), abs=1e-6)


def test_a_nan_logit_counts_as_the_worst_answer_and_is_reported():
    z, monitor = Z.clone(), Diagnostics()
    z[:30, 1] = math.nan
    with pytest.warns(UserWarning, match="30 rows have a NaN or infinite logit .at index 0, 1, 2 and 27 more"):
        found = validate(monitor, rows(z, Y))
    assert (found["invalid"], found["samples"], found["nll"], found["mce"]) == (30, 270, math.inf, 1)
    said = torch.cat([torch.full((30,), -1), P.argmax(1)[30:]])
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(Y, said))
    assert found["recall"] == pytest.approx(sk.recall_score(Y, said, labels=range(4), average="macro"))
    assert found["auroc"] == pytest.approx(
        sk.roc_auc_score(F.one_hot(Y), torch.cat([2 - 3 * F.one_hot(Y)[:30], P[30:]]))
    )
    assert found["ece"] == pytest.approx(0.1 + 0.9 * multiclass_calibration_error(P[30:], Y[30:], 4).item(), abs=1e-6)
    assert ExpectedCalibrationError()(z, Y).item() == pytest.approx(found["ece"], abs=1e-12)
    assert MaximumCalibrationError()(z, Y).item() == 1
    redone = Diagnostics().report("diagnostics")
    assert redone.figures == {key: found[f"val_{key}"] for key in redone.figures}
    assert redone.findings[0] == monitor.table.caveats[0]


HIGH_IS_GOOD = ("accuracy", "precision", "recall", "f1", "auroc")
LOW_IS_GOOD = ("ece", "mce", "rms", "brier", "nll", "overconfidence", "false_positives", "false_negatives")


@pytest.mark.filterwarnings("ignore:.*NaN or infinite logit")
@pytest.mark.parametrize("lost", ["mistakes", "right answers", "a class", "all"])
@pytest.mark.parametrize("task", ["multiclass", "binary", "multilabel"])
def test_nan_outputs_improve_no_figure(task, lost):
    z = Z / 4  # under-confident, which a confident mistake could offset
    logits, labels = {"multiclass": (z, Y), "binary": (z[:, 0], Y == 0), "multilabel": (z, Z.flip(0) + Z > 0)}[task]
    wrong = (prediction_table(logits, labels).predictions != labels).view(300, -1).any(dim=1)
    broken = logits.clone()
    broken[{"mistakes": wrong, "right answers": ~wrong, "a class": Y == 0, "all": ...}[lost]] = math.nan
    before, after = (validate(Diagnostics(), rows(own, labels, 150), Echo(no_loss)) for own in (logits, broken))
    assert [name for name in (*HIGH_IS_GOOD, "average_precision") if not after[name] <= before[name]] == []
    assert [name for name in LOW_IS_GOOD if name in before and not after[name] >= before[name]] == []


def test_a_masked_class_changes_nothing():
    masked = validate(CalibrationMonitor(), rows(F.pad(Z, (0, 1), value=-math.inf), Y))
    plain = validate(CalibrationMonitor(), rows(Z, Y))
    assert [masked[key] for key in ("ece", "nll", "temperature")] == pytest.approx(
        [plain[k] for k in ("ece", "nll", "temperature")]
    )


@given(st.integers(1, 300))
def test_the_torchmetrics_classes_at_any_batch_size(batch_size):
    collection = MetricCollection({"ece": ExpectedCalibrationError(), "mce": MaximumCalibrationError()})
    for z, y in zip(Z.split(batch_size), Y.split(batch_size), strict=True):
        collection.update(z, y)
    found = collection.compute()
    assert found["ece"].item() == pytest.approx(multiclass_calibration_error(P, Y, 4, 15).item(), abs=1e-6)
    assert found["mce"].item() == pytest.approx(multiclass_calibration_error(P, Y, 4, 15, "max").item(), abs=1e-6)
    assert found["ece"].item() == pytest.approx(ExpectedCalibrationError()(Z, Y).item(), abs=1e-12)


def test_the_torchmetrics_classes_read_labels_as_the_callbacks_do():
    ece, z, y = ExpectedCalibrationError, Z[:, 0], Y == 0
    expected = multiclass_calibration_error(P, Y, 4, 15).item()
    assert ece()(Z, 0.9 * F.one_hot(Y) + 0.025).item() == pytest.approx(expected, abs=1e-6)
    expected = multiclass_calibration_error(P, Y, 4, 15, ignore_index=2).item()
    assert ece(ignore_index=2)(Z, Y).item() == pytest.approx(expected, abs=1e-6)
    expected = multiclass_calibration_error(torch.stack([-z, z], 1).sigmoid(), y.long(), 2, 15).item()
    assert ece()(z, 0.1 + 0.8 * y).item() == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match=r"label 4 is none of the model's classes.*ignore_index="):
        ece()(Z, Y + 1)


def test_one_batch_of_one_hot_rows_does_not_make_a_multi_label_metric_multiclass():
    labels, metric = torch.cat([F.one_hot(Y[:100]), (Z[100:] > 1).long()]), ExpectedCalibrationError()
    for z, y in zip(Z.split(100), labels.split(100), strict=True):
        metric.update(z, y)
    assert metric.compute() == ExpectedCalibrationError()(Z.flatten(), labels.flatten())


class NoFloat64(torch.overrides.TorchFunctionMode):
    """Makes the meta device refuse float64 as Apple's GPU does."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta and result.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        return result


@pytest.mark.parametrize("kind", [ExpectedCalibrationError, MaximumCalibrationError])
def test_the_torchmetrics_classes_move_to_a_device_without_float64(kind):
    with NoFloat64():
        metric = kind().to("meta")
        metric.update(Z, Y)
        assert {state.dtype for state in metric.metric_state.values()} == {torch.int64}
        assert as_figure(0.5, metric.device).dtype == torch.float32
