from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.nn import functional as F
from torchmetrics.classification import MulticlassAccuracy

from lit_attrib import Diagnostics, PredictionTable, ThresholdStopping
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.sequential import MeanBelow
from tests.callbacks.helpers import Echo, overconfident, rows, validate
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
    assert 0 < found["samples"] == monitor.matrix.sum() < 200
    (folder,) = Path("diagnostics").glob("*_partial")
    assert PredictionTable.load(folder / "predictions.safetensors").partial == stopper.stopped
    assert (folder / "false_positives.csv").exists()


def test_a_model_that_meets_its_thresholds_is_left_alone():
    stopper = ThresholdStopping({"accuracy": 0.55, "ece": 0.05, "brier": 0.55, "nll": 1.5, "mce": None})
    assert validate([stopper, Diagnostics()], rows(Z, Y))["samples"] == 1000 and stopper.stopped is None


def test_without_an_error_level_the_running_value_decides_after_min_samples():
    stopper = ThresholdStopping({"accuracy": 0.2}, error_level=None, min_samples=300)
    with pytest.warns(UserWarning, match="accuracy"):
        assert validate([stopper, Diagnostics()], rows(*HOPELESS, 100))["samples"] == 300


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
        assert validate([ThresholdStopping(**options), Diagnostics()], rows(*HOPELESS, 50), Logs())["samples"] == 100
    assert validate([ThresholdStopping(**options), Diagnostics()], rows(Z, Y, 50), Logs())["samples"] == 1000


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: torch.utils.data.DataLoader(Stream(data), None)])
def test_sorted_data_gets_a_warning_and_no_stop(wrap):
    labels = torch.tensor([2, 0, 3, 1]).repeat_interleave(250)
    logits = 5.0 * F.one_hot(labels.clamp(max=1), 4)  # fails on the first class, and gets half right in all
    with pytest.warns(UserWarning, match="sorted by class"):
        found = validate([ThresholdStopping({"accuracy": 0.3}), Diagnostics()], wrap(rows(logits, labels)))
    assert found["samples"] == 1000


def test_sorted_data_is_noticed_behind_an_axis_for_a_single_task():
    labels = torch.arange(4).repeat_interleave(250)[:, None]
    data = rows(5.0 * F.one_hot(labels.clamp(min=2), 4), labels)
    module, monitor = Echo(lambda z, y: F.cross_entropy(z.mT, y)), Diagnostics()
    with pytest.warns(UserWarning, match="sorted by class"):
        assert validate([ThresholdStopping({"accuracy": 0.3}), monitor], data, module)["samples"] == 1000
    assert monitor.table.position is None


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
