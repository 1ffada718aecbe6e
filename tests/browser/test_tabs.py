"""Every tab of the real TensorBoard, as a user sees it."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import NAMES


def results(logdir, run):
    return json.loads((logdir / run / "results.json").read_text())


def group(dashboard, name):
    """The cards whose tags begin with `name`, unfolded."""
    pane = dashboard.locator("tf-category-paginated-view").filter(has=dashboard.page.get_by_title(name, exact=True))
    if not pane.evaluate("pane => pane.opened"):
        pane.locator("button.heading").click()
    return pane


def expect_pictures(pictures, count):
    expect(pictures).to_have_count(count)
    for picture in pictures.all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)


def test_the_first_thing_shown_is_each_runs_summary_card(tab):
    first = tab("timeseries", "metrics-card-groups .card-group").first
    expect(first.locator(".group-title")).to_have_text("0_summary")
    expect_pictures(first.locator("image-card img"), 3)
    expect(first.locator("image-card img").first).to_be_in_viewport()


def test_text_has_one_card_per_run_and_class_names_stay_text(tab, logdir):
    dashboard = tab("text", "tf-text-dashboard")
    cards = group(dashboard, "0_summary").locator("tf-markdown-view:visible")
    expect(cards).to_have_count(3)
    best = f'The best attributor is "grad_dot", with an LDS of {results(logdir, "lds")["lds"]["grad_dot"]["mean"]:.3f}'
    for words in (best, "of 5 behavioural tests", re.compile("over-confident by .* beyond the noise floor")):
        expect(cards.filter(has_text=words)).to_have_count(1)
    table = group(dashboard, "val_classification").locator("tf-markdown-view").filter(has_text=NAMES[0])
    expect(table.locator("td td:first-child")).to_have_text(NAMES)
    expect(dashboard.locator("tf-markdown-view").locator("a, b")).to_have_count(0)


def test_scalars_begin_with_the_main_figures(tab):
    charts = tab("scalars", "tf-scalar-dashboard").locator("tf-category-paginated-view:visible").first
    expect(charts.locator("tf-scalar-card")).to_contain_text(["accuracy", "behavior_failure_rate", "ece", "lds"])


def test_no_custom_chart_is_empty(tab):
    dashboard = tab("custom_scalars", "tf-custom-scalar-dashboard")
    charts = dashboard.locator("tf-custom-scalar-multi-line-chart-card")
    expect(charts).to_contain_text([re.compile(r"Matches \([1-9]")] * 7)
    band = dashboard.locator("tf-custom-scalar-margin-chart-card")
    expect(band.locator(".area-plot path.area").first).to_have_attribute("d", re.compile(r"M\d"))


def test_the_figures_load(tab):
    dashboard = tab("images", "tf-image-dashboard")
    for name, count in {"lds_summary": 1, "lds_queries": 2, "val_calibration": 2, "val_confusion": 2}.items():
        expect_pictures(group(dashboard, name).locator("tf-image-loader img"), count)


@pytest.mark.parametrize(
    ("plugin", "card", "shape"),
    [("histograms", "tf-histogram", "path.outline"), ("distributions", "tf-distribution", ".area-plot path.area")],
)
def test_each_attributors_correlations_are_drawn(plugin, card, shape, tab):
    cards = tab(plugin, f"{card}-dashboard").locator(f"{card}-loader")
    expect(cards).to_contain_text(["lds_per_query/grad_dot", "lds_per_query/random"])
    for one in cards.all():
        expect(one.locator(shape).first).to_have_attribute("d", re.compile(r"M[\d.]+,[-\d.e]+L"))


def test_hparams_has_every_experiment_with_its_own_figures(tab, logdir):
    table = tab("hparams", "tf-hparams-table-view")
    figures = {"lds": results(logdir, "lds")["lds"]["grad_dot"]["mean"]}
    figures["behavior"] = results(logdir, "behavior")["behavior"]["failure_rate"]
    for name, figure in figures.items():
        expect(table.get_by_role("row", name=re.compile(f"^{name} .* {figure:#.5g}"))).to_be_visible()


def test_no_number_in_a_table_is_broken_across_lines(tab, page):
    dashboard = tab("text", "tf-text-dashboard")
    lines = """cell => {
        const text = document.createRange();
        text.selectNode(cell.firstChild);
        return text.getClientRects().length;
    }"""
    for name in ("lds_summary", "val_classification", "val_behavior"):
        numbers = group(dashboard, name).locator("td td:visible").filter(has_text=re.compile(r"^-?\d+\.\d+$"))
        expect(numbers.first).to_be_visible()
        assert set(numbers.evaluate_all(f"cells => cells.map({lines})")) == {1}
        numbers.last.scroll_into_view_if_needed()
        expect(numbers.last).to_be_in_viewport()
