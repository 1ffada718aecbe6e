"""Each task's own views in the tab, and the edits that its reviewer downloads."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from lit_attrib import Diagnostics, Edits, audit, compare, curate
from lit_attrib.reports.writer import ReportWriter
from tests.browser.helpers import click, downloaded, expect_pictures, listed, opened, panel, trainer_of
from tests.browser.viewer import new_page, tensorboard
from tests.tasks.modules import CASES, WORDS
from tests.toys import make_loop, trained


def run_of(name, folder, bank):
    """A pass of a model before its training and one after it, and its labels' curation."""
    case, tables = CASES[name], []
    train, queries = case.loader(48), case.loader(12, seed=1)
    torch.manual_seed(0)
    module = case.make_module()
    for run in (f"{name} untrained", name):
        trainer = trainer_of(folder, run, found := Diagnostics())
        (logged,) = trainer.validate(trained(module, train, 1) if tables else module, queries, verbose=False)
        tables.append(found.table)
    if case.kind in ("multilabel", "regression"):
        labels = train.dataset.tensors[1]
        labels[:3] = 1 - labels[:3] if case.kind == "multilabel" else 10
    loop = make_loop(case.make_module, train, bank, {"max_epochs": 3})
    if name == "regression":
        audit(loop.run(), module, train, queries).save(folder / name / "audit")
    edits = curate(loop, splits=2, policy="keep")
    edits.report(folder / name / "curation")
    return SimpleNamespace(**locals(), frame=tables[1].to_frame())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, banks = tmp_path_factory.mktemp("tasks"), tmp_path_factory.mktemp("banks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReportWriter, "figure", lambda *args: None)
        return {name: run_of(name, folder, banks / name) for name in CASES if name != "classes"}


@pytest.fixture(scope="module")
def window(browser, runs):
    errors = []
    with tensorboard(runs["dice"].folder) as address, new_page(browser) as page:
        page.on("pageerror", errors.append)
        page.goto(f"{address}#lit_attrib")
        yield page
    assert errors == []


def review(window, name):
    """Its edits hold only what is then decided."""
    tab = opened(window, name, "What do I change?")
    expect(tab.get_by_text("Accept: keep")).to_be_visible()
    tab.get_by_label("Samples not reviewed").select_option(label="stay as they are")
    tab.locator(".tile").first.click()
    return tab


def relabel(window, text):
    window.keyboard.press("c")
    window.keyboard.press("Control+a")
    window.keyboard.type(text)
    window.keyboard.press("Enter")


def edits_of(window, tab):
    return Edits.load(downloaded(window, tab, "Download edits.csv"))


@pytest.mark.parametrize(
    ("name", "figure", "key", "shown"),
    [
        ("language", "Perplexity", "tokens/perplexity", "{:.2f}"),
        ("segmentation", "IoU", "segmentation/iou", "{:.3f}"),
        ("dice", "IoU", "segmentation/iou", "{:.3f}"),
        ("variance", "RMSE", "regression/rmse", "{:.5g}"),
    ],
)
def test_the_main_figure_is_the_one_that_was_logged(window, runs, name, figure, key, shown):
    stat = opened(window, name, "What was found?").locator(".stat", has_text=figure).locator("strong")
    expect(stat).to_have_text(shown.format(runs[name].logged[f"val_{key}"]))


@pytest.mark.parametrize("name", ["language", "tagging"])
def test_tokens_are_shown_within_their_text(window, runs, name):
    tab, run = opened(window, f"{name} untrained", "Where is it wrong?", "Worst samples"), runs[name]
    (stored,) = (run.folder / f"{name} untrained").rglob("worst.json")
    expect(tab.locator(".span p")).to_have_text(json.loads(stored.read_text())["tables"]["spans"]["text"])
    click(tab, "Confusion")
    worst = run.tables[0].to_frame().query("label != prediction").sort_values("loss", kind="stable", ascending=False)
    index, position = worst[["index", "position"]].to_numpy()[0]
    words = [WORDS[token] for token in run.queries.dataset[index][0]]
    tile = tab.get_by_title(f"#{index} at {position}:")
    expect(tile.locator("mark")).to_have_text(words[position + (name == "language")])
    assert tile.locator("q").inner_text() in " ".join(words)


def test_a_cell_of_pixels_lists_each_image_once_and_opens_its_masks(window, runs):
    tab, frame = opened(window, "segmentation", "Where is it wrong?", "Worst samples"), runs["segmentation"].frame
    expect(tab.locator(".masks img")).to_have_count(3 * 12)
    cell = frame.query("label == 0 and prediction == 0")
    click(tab, "Confusion", f"“0” predicted rightly: {cell['pixels'].sum()}")
    assert sorted(listed(window, tab)) == sorted(set(cell["index"])) and cell["index"].duplicated().any()
    click(tab, "All mistakes")
    tab.locator(".tile").first.click()
    expect(tab.locator("dialog .masks img")).to_have_count(3)
    expect_pictures(tab.locator("dialog .masks"))
    click(tab, "Close")


def test_a_regressions_errors_are_listed_by_output_the_largest_first(window, runs):
    tab, frame = opened(window, "variance", "Where is it wrong?", "Errors"), runs["variance"].frame
    tab.get_by_label("Output").select_option("1")
    own = frame[frame["output"] == "1"].sort_values("error", key=abs, ascending=False)
    assert listed(window, tab) == own["index"].tolist()


@pytest.mark.parametrize("name", ["segmentation", "regression"])
def test_fixed_and_broken_are_those_of_compare(window, runs, name):
    tab, expected = opened(window, name, "Where is it wrong?", "Compare"), compare(*runs[name].tables)
    tab.get_by_label("Against").select_option(label=f"{name} untrained: Validation")
    expect(tab.locator(".stat strong")).to_have_text([str(len(expected.fixed)), str(len(expected.broken))])
    assert sorted(listed(window, tab)) == sorted(expected.fixed)


def test_single_labels_are_changed_as_suggested_by_name_and_by_number(window, runs):
    tab, run = review(window, "multi-label"), runs["multi-label"]
    first, second, third = run.edits.frame["index"][:3]
    window.keyboard.press("r")
    for refused in ("d", "3=1", "a=2", "a, not a"):
        relabel(window, refused)
        expect(tab.get_by_label("Another label")).to_have_js_property("validity.valid", False)
    relabel(window, "Not a, c")
    relabel(window, "1=1 2=0")
    expect(tab.locator(".decided .edit").nth(2)).to_have_text("✓ → b, not c")
    edits, cells = edits_of(window, tab), run.edits.cells.query("index == @first")
    doubted = cells[(cells["p_wrong"] > 0.5) | (cells["p_wrong"] == cells["p_wrong"].max())]
    suggested = dict(zip(doubted["output"], 1 - doubted["label"], strict=True))
    assert edits.relabelled == {first: suggested, second: {0: 0, 2: 1}, third: {1: 1, 2: 0}}
    assert edits.apply(run.train.dataset)[third][1][1:].tolist() == [1, 0]


@pytest.mark.parametrize(("name", "typed", "new"), [("regression", "-2", -2.0), ("variance", "1=-2.5", {1: -2.5})])
def test_a_target_gets_the_suggested_or_a_typed_value(window, runs, name, typed, new):
    tab, run = review(window, name), runs[name]
    first, second = run.edits.frame["index"][:2]
    window.keyboard.press("r")
    relabel(window, typed)
    edits = edits_of(window, tab)
    edited, cell = edits.apply(run.train.dataset), run.edits.cells.query("index == @first").iloc[0]
    assert edits.relabelled.keys() == {first, second} and edits.relabelled[second] == new
    assert np.ravel(edited[first][1])[cell["output"]] == pytest.approx(cell["suggested"])


@pytest.mark.parametrize(("name", "shown"), [("tagging", "q mark"), ("language", "q mark"), ("dice", "img")])
def test_tokens_and_masks_can_only_be_dropped(window, runs, name, shown):
    tab, run = review(window, name), runs[name]
    expect(tab.locator(f".detail {shown}").first).to_be_visible()
    window.keyboard.type("rcd")
    edits = edits_of(window, tab)
    assert edits.dropped == [run.edits.frame["index"][0]] and not edits.relabelled
    assert len(edits.apply(run.train.dataset)) == 47


def test_an_audit_of_another_task_shows_its_suggestion_and_can_drop(window, runs):
    tab = opened(window, "regression", "What do I change?")
    tab.get_by_label("From").select_option(label="audit")
    expect(panel(tab, "Suspect 1 of").locator("dl")).to_contain_text(re.compile(r"Suggestion-?\d"))
    window.keyboard.press("d")
    assert len(edits_of(window, tab).apply(runs["regression"].train.dataset)) == 47
