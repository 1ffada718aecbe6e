"""Figures that are reached by more than one route."""

import math
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from torch.nn import functional as F

from lit_attrib import Diagnostics, ThresholdStopping
from lit_attrib.callbacks import running
from lit_attrib.callbacks.ranks import PaddedBatch
from lit_attrib.callbacks.rows import Recording, rows_of
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.sources import Source
from lit_attrib.metrics.graded import grade
from lit_attrib.tasks import Predictions, as_logits
from tests.callbacks.helpers import Echo, no_loss, overconfident, rows, validate

Z, Y = overconfident(200)
LOG_OF_ZERO = -126 * math.log(2)


@given(st.floats(1e-30, 1 - 1e-9))
def test_probabilities_become_their_logits(p):
    given = torch.tensor(p, dtype=torch.float64)
    assert as_logits(given, exclusive=True).item() == pytest.approx(math.log(p))
    assert as_logits(given, exclusive=False).item() == pytest.approx(special.logit(p), abs=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("outputs", "labels", "loss"),
    [
        ([[1.0, 0.0]], [1], no_loss),
        ([[0.0]], [[1.0]], F.binary_cross_entropy),
        ([[1.0]], [[0.0]], F.binary_cross_entropy),
    ],
)
def test_a_probability_of_zero_has_one_finite_loss_on_every_route(outputs, labels, loss, dtype):
    outputs, labels = torch.tensor(outputs, dtype=dtype), torch.tensor(labels, dtype=None if loss is no_loss else dtype)
    data, module = rows(outputs, labels), Echo(loss).to(dtype)
    with pytest.warns(UserWarning, match="probability of exactly 0") if loss is no_loss else nullcontext():
        logged = validate(Diagnostics().measuring_only(), data, module)
    assert logged["nll"] == pytest.approx(-LOG_OF_ZERO)
    predictions = Evaluator(module, Source(data, None, "validate")).predict((outputs, labels))
    assert predictions.margin().item() == pytest.approx(LOG_OF_ZERO)


@pytest.mark.parametrize(("labels", "loss"), [(Y, F.cross_entropy), ((Z.flip(0) + Z > 0).double(), no_loss)])
def test_each_measure_alone_is_what_the_monitors_log(labels, loss):
    monitor = Diagnostics().measuring_only()
    logged = validate(monitor, rows(Z, labels), Echo(loss))
    alone = {name: running.measure(name, monitor.table, grade(monitor.table)) for name in running._OURS}
    assert alone == pytest.approx({name: logged[name] for name in alone}, abs=1e-12)


def test_a_running_value_costs_one_table_a_look_and_no_other_measure(monkeypatch):
    sizes, tabulate = [], running.tabulate
    monkeypatch.setattr(running, "tabulate", lambda *a: sizes.append(len(a[0].labels)) or tabulate(*a))
    monkeypatch.setattr("lit_attrib.metrics.calibration._best_scale", None)
    validate(ThresholdStopping({"nll": 50}), rows(Z, Y, 50))
    assert sizes == [100, 150]  # two looks past min_samples


@pytest.mark.parametrize(
    ("size", "noise", "dropped"), [(4, 0, [1, 6]), (4, 0.05, [1, 6]), (3, 0, [1, 6]), (3, 0.05, [])]
)
def test_padding_is_told_by_likeness_if_its_rows_can_be_counted_and_else_by_sameness(size, noise, dropped):
    places = torch.tensor([10, 0, 11, 12, 13, 14, 1, 15])
    last, first = (
        rows_of(Predictions(z, y).with_task(), Recording()) for z, y in [(Z[places] + noise, Y[places]), (Z[:8], Y[:8])]
    )
    assert sorted({*range(8)} - {*PaddedBatch(size, 8).without_padding(last, first).sample.tolist()}) == dropped
