from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchmetrics.classification import MulticlassAccuracy

from lit_attrib import Diagnostics, PredictionTable, ThresholdStopping
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.sequential import MeanBelow
from tests.callbacks.helpers import Echo, no_loss, overconfident, rows, validate
from tests.toys import QUIET, Toy, loader

pytestmark = pytest.mark.usefixtures("no_pictures")
Z, Y = overconfident(1000, factor=1)
HOPELESS = 4 * Z, (Z.argmax(1) + 1) % 4


@pytest.mark.parametrize("level", [0.2, 0.9])
def test_a_model_at_the_threshold_is_stopped_in_at_most_one_percent_of_runs(level):
    def stopped(mean, seed):
        test = MeanBelow(level, 0.01)
        for batch in np.random.default_rng(seed).random((20, 50)) < mean:
            test.add(batch * 1.0, np.ones(50))
            if test.shown:
                return True
        return False

    assert sum(stopped(level, seed) for seed in range(1000)) <= 10
    assert all(stopped(level - 0.1, seed) for seed in range(20))


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("metric", "threshold"),
    [("accuracy", 0.2), ("ece", 0.5), ("brier", 1.0), ("nll", 2), ("val_classification/f1", 0.2)],
)
def test_a_hopeless_evaluation_stops_and_its_files_say_so(metric, threshold, first):
    stopper, monitor = ThresholdStopping({metric: threshold}), Diagnostics()
    with pytest.warns(UserWarning, match=rf"{metric} is (above|below) its threshold {threshold:g}"):
        found = validate([stopper, monitor] if first else [monitor, stopper], rows(*HOPELESS))
    assert 0 < found["samples"] == monitor.matrix.sum() < 250
    (folder,) = Path("diagnostics").glob("*_partial")
    assert PredictionTable.load(folder / "predictions.safetensors").partial == stopper.stopped
    assert (folder / "false_positives.csv").exists()


def test_a_model_that_meets_its_thresholds_is_left_alone():
    stopper = ThresholdStopping({"accuracy": 0.55, "ece": 0.05, "brier": 0.55, "nll": 1.5, "mce": None})
    assert validate([stopper, Diagnostics()], rows(Z, Y))["samples"] == 1000 and stopper.stopped is None


def test_without_an_error_level_the_running_value_decides_after_min_samples():
    stopper = ThresholdStopping({"accuracy": 0.2}, error_level=None, min_samples=300)
    with pytest.warns(UserWarning, match="accuracy"):
        assert validate([stopper, Diagnostics()], rows(*HOPELESS, 100, shuffle=True))["samples"] == 300


class Logs(Echo):
    def __init__(self):
        super().__init__()
        self.hits = MulticlassAccuracy(4)

    def validation_step(self, batch, batch_idx):
        self.hits.update(*batch)
        self.log_dict({"val_loss": F.cross_entropy(*batch), "hits": self.hits})


@pytest.mark.parametrize(
    "options", [{"thresholds": {"val_loss": 2}}, {"thresholds": {"hits": 0.2}, "directions": {"hits": "floor"}}]
)
def test_metrics_that_the_step_logs(options):
    with pytest.warns(UserWarning, match=next(iter(options["thresholds"]))):
        found = validate([ThresholdStopping(**options), Diagnostics()], rows(*HOPELESS, 50, shuffle=True), Logs())
    assert found["samples"] == 100
    assert validate([ThresholdStopping(**options), Diagnostics()], rows(Z, Y, 50), Logs())["samples"] == 1000


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


SORTED = torch.arange(4).repeat_interleave(250)
HARD_START = 5.0 * F.one_hot(SORTED.clamp(min=1), 4)  # fails on the first class alone
SLOW_START = 5.0 * F.one_hot(torch.where(torch.arange(1000) < 250, (Y + 1) % 4, Y), 4)  # and on the first rows alone
LIMITS = [{"accuracy": 0.6}, {"nll": 2}, {"val_loss": 2}]


@pytest.mark.parametrize("thresholds", LIMITS)
@pytest.mark.parametrize(("logits", "labels"), [(HARD_START, SORTED), (SLOW_START, Y)], ids=["class", "difficulty"])
def test_a_hard_start_of_sorted_data_stops_no_good_model(logits, labels, thresholds):
    monitor = Diagnostics()
    with pytest.warns(UserWarning, match="samples were evaluated in random order"):
        found = validate([ThresholdStopping(thresholds), monitor], rows(logits, labels, 25), Logs())
    assert (found["samples"], found["accuracy"]) == (1000, 0.75) and "random order" in monitor.table.caveats[0]
    assert torch.equal(monitor.table.logits, logits)


@pytest.mark.parametrize("thresholds", LIMITS)
@pytest.mark.parametrize("options", [{}, {"num_workers": 1}])
def test_a_hopeless_model_is_stopped_on_sorted_data(options, thresholds):
    monitor, logits = Diagnostics(), 5.0 * F.one_hot((SORTED + 1) % 4)
    with pytest.warns(UserWarning, match="Evaluation stopped"):
        found = validate([ThresholdStopping(thresholds), monitor], rows(logits, SORTED, 25, **options), Logs())
    assert found["samples"] <= 275 and torch.equal(monitor.table.labels, SORTED[monitor.table.index])


def test_the_step_of_a_model_that_raises_no_alarm_sees_its_samples_in_order():
    seen = []
    validate(ThresholdStopping({"accuracy": 0.5}), rows(Z, Y), Echo(lambda z, y: seen.append(z)))
    assert torch.equal(torch.cat(seen), Z)


def test_shuffling_stays_within_the_batches_that_the_trainer_evaluates():
    monitor = Diagnostics()
    with pytest.warns(UserWarning, match="random order"):
        validate([ThresholdStopping({"accuracy": 0.4}), monitor], rows(HARD_START, SORTED, 25), limit_val_batches=30)
    assert monitor.table.index.tolist() == list(range(750))


def test_a_stream_cannot_be_shuffled_and_its_result_says_so():
    monitor, stopper = Diagnostics(), ThresholdStopping({"accuracy": 0.3})
    with pytest.warns(UserWarning, match="sorted by class"):
        validate([stopper, monitor], DataLoader(Stream(rows(HARD_START, SORTED)), None))
    assert len(monitor.table) == 1000 and "sorted by class" in monitor.table.caveats[0]
    with pytest.warns(UserWarning, match="Evaluation stopped"):
        validate([stopper, monitor], DataLoader(Stream(rows(*HOPELESS)), None))
    assert "cannot be shuffled" in monitor.table.partial


def test_an_axis_for_a_single_task_makes_no_sequences():
    module, monitor = Echo(lambda z, y: F.cross_entropy(z.mT, y)), Diagnostics()
    data = DataLoader(Stream(rows(HARD_START[:, None], SORTED[:, None])), None)
    with pytest.warns(UserWarning, match="sorted by class"):
        assert validate([ThresholdStopping({"accuracy": 0.3}), monitor], data, module)["samples"] == 1000
    assert monitor.table.position is None


@pytest.mark.filterwarnings("ignore:.*NaN or infinite logit")
@pytest.mark.parametrize("thresholds", [{"accuracy": 0.6}, {"ece": 0.3}, {"brier": 0.8}, {"nll": 5}])
def test_nan_outputs_count_against_a_model(thresholds):
    logits = 9.0 * F.one_hot(Y)
    logits[Y > 0] = torch.nan
    with pytest.warns(UserWarning, match="Evaluation stopped"):
        validate(ThresholdStopping(thresholds), rows(logits, Y, shuffle=True))


@pytest.mark.parametrize(
    ("labels", "options", "thresholds"),
    [
        (F.one_hot(Y), {}, {"accuracy": 0.9}),  # of which a multi-label reading gets a quarter right
        (Y - 1, {"class_names": [-1, 0, 1, 2]}, {"accuracy": 0.9}),
        (Y.where(torch.arange(1000) % 50 > 0, 1), {"ignore_index": 0}, {"f1": 0.9}),
    ],
)
def test_labels_are_read_as_the_monitors_read_them(labels, options, thresholds):
    stopper = ThresholdStopping(thresholds, **options)
    validate(stopper, rows(1 + 4.0 * F.one_hot(Y), labels, 50, shuffle=True), Echo(no_loss))
    assert stopper.stopped is None and stopper.table.task == "multiclass"


def test_inside_fit_it_only_warns():
    monitor = Diagnostics()
    trainer = Trainer(callbacks=[ThresholdStopping({"accuracy": 0.99}), monitor], max_epochs=2, **QUIET)
    with pytest.warns(UserWarning, match="accuracy is below its threshold 0.99.*goes on"):
        trainer.fit(Toy(lr=0), loader(), loader(200))
    assert (trainer.current_epoch, len(monitor.table), monitor.table.partial) == (2, 200, None)


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [
        ({"accuracy": 20}, "from 0 to 1"),
        ({"acuracy": 0.2}, "directions="),
        ({"my_loss": 1}, "logs no 'my_loss'.*val_loss"),
    ],
)
def test_bad_thresholds(thresholds, message):
    with pytest.raises(InputError, match=message):
        validate(ThresholdStopping(thresholds), rows(Z, Y), Logs())
