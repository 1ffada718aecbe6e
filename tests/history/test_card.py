"""The summary card and the layout, read back from real event files."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout

from lit_attrib import CalibrationMonitor, ConfusionMonitor, Diagnostics, prediction_table
from lit_attrib.metrics.calibration import Bins, ece_by_chance
from lit_attrib.reports.writer import ReportWriter
from tests.callbacks.helpers import Echo, overconfident, rows, validate
from tests.toys import QUIET

pytestmark = pytest.mark.usefixtures("no_pictures")


def logger():
    return TensorBoardLogger("board", name="", version="")


def last(tag):
    return EventAccumulator("board", {"tensors": 0}).Reload().Tensors(tag)[-1].tensor_proto.string_val[0]


def card():
    """Its sentences, as the page would show them."""
    page = markdown_to_safe_html(last("0_summary/card/text_summary"))
    assert set(re.findall(r"<(\w+)", page)) <= {"p", "strong", "ul", "li"}
    return [html.unescape(text) for text in re.findall(r"<(?:li|strong)>(.*?)</", page)]


def test_a_bare_callback_says_what_it_found_and_charts_what_it_logs():
    z, y = overconfident(600, factor=3)
    names = ["<b>a</b>", "[b](c)", "$x_1_2$", "*猫*"]
    logged = validate(Diagnostics(class_names=names), rows(z, y, 200), logger=logger())
    heading, accuracy, weakest, calibration, temperature, confusion = card()
    right = (z.argmax(1) == y).double()
    low, high = stats.binomtest(int(right.sum()), 600).proportion_ci(method="wilson")
    assert heading == "Validation data, 600 samples"
    assert accuracy == f"Accuracy is {right.mean():.1%} (95% interval {low:.1%} to {high:.1%})."
    assert names[np.argmin([right[y == k].mean() for k in range(4)])] in weakest
    assert f"over-confident by {100 * (z.softmax(1).amax(1) - right).mean():.1f} points" in calibration
    assert float(re.search(r"by ([\d.]+)", temperature)[1]) == pytest.approx(3, abs=0.4)
    cells = torch.bincount((4 * y + z.argmax(1))[right == 0])
    truth, said = divmod(int(cells.argmax()), 4)
    assert confusion.startswith(f'Most confused: "{names[truth]}" taken for "{names[said]}" ({cells.max()})')

    charts = [c for category in Layout.FromString(last("custom_scalars__config__")).category for c in category.chart]
    lines = [sum(bool(re.search(chart.multiline.tag[0], key)) for key in logged) for chart in charts]
    assert lines == [2, 2, 3, 2, 1]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "within noise"), (0.3, "The model is under-confident by")])
def test_the_verdict_on_calibration(factor, verdict):
    assert verdict in str(Diagnostics().report(prediction_table(*overconfident(1000, factor=factor))))


def test_a_calibrated_model_is_blamed_about_one_time_in_twenty():
    rng = np.random.default_rng(0)
    confidence = rng.beta(5, 1, 300)
    models = [Bins.equal_width(confidence, rng.random(300) < confidence, 15) for _ in range(2000)]
    bound = ece_by_chance(models[:1])
    assert 0.03 < np.mean([bins.ece() > bound for bins in models]) < 0.07


def test_callbacks_and_stages_share_one_card_on_which_the_latest_word_stands():
    shared = logger()
    trainer = Trainer(callbacks=[CalibrationMonitor(), ConfusionMonitor()], **QUIET | {"logger": shared})
    trainer.validate(Echo(), rows(*overconfident(100, factor=9)), verbose=False)
    trainer.test(Echo(), rows(9 * torch.eye(2), [0, 1]), verbose=False)
    board = ReportWriter([shared], Path("figures"))
    board.say("mine", "First.")
    board.say("mine", "Second.", "Third.")
    board.flush()
    assert [line[:20] for line in card()] == ["Second.", "Third.", "Test data, 2 samples", "No miscalibration sh"]
