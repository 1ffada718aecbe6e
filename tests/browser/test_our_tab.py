"""The lit_attrib tab in the real TensorBoard, and report.html from disk, as a user works with them."""

import csv
import json
import re
import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from playwright.sync_api import expect
from scipy import stats
from sklearn import metrics
from torch.nn import functional as F

from lit_attrib import Diagnostics, Edits, ErrorSliceMonitor, SubsetRetrainLoop, blame, curate, verify
from lit_attrib.data import MislabelledMNIST5k
from lit_attrib.models import LogisticRegression
from lit_attrib.reports.writer import ReportWriter
from tests.browser.conftest import NAMES
from tests.browser.helpers import click, downloaded, expect_pictures, listed, opened, panel, trainer_of
from tests.browser.viewer import new_page, tensorboard
from tests.callbacks.helpers import overconfident
from tests.viewer.helpers import Given, given
from tests.viewer.test_plugin import STORED

BCE = F.binary_cross_entropy_with_logits
RANDOM = partial(torch.randn, generator=torch.Generator().manual_seed(0))
TEXTS = [f"<img src=x onerror=alert({number})>" for number in range(300)]
SCORES = 2 * RANDOM(300, 3)
ANSWERS = (SCORES + 2 * RANDOM(300, 3) > 0).float()
MANY = overconfident(300, classes=60)


def evaluate(folder, name, outputs, labels, loss=F.cross_entropy, inputs=TEXTS, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReportWriter, "figure", lambda *args: None)
        trainer = trainer_of(folder, name, Diagnostics(**options))
        return trainer.validate(Given(loss), given(inputs, outputs, labels), verbose=False)[0]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A model on digits with wrong labels and all that is found about it, and a pass of each other kind."""
    folder, bank = tmp_path_factory.mktemp("story"), tmp_path_factory.mktemp("bank")
    torch.manual_seed(0)
    data, module, found = MislabelledMNIST5k(100, 600, 300), LogisticRegression(), Diagnostics()
    trainer = trainer_of(folder, "digits", found, ErrorSliceMonitor(), max_epochs=6, check_val_every_n_epoch=3)
    trainer.fit(module, data)
    train, queries = data.train_dataloader(), data.val_dataloader()
    loop = SubsetRetrainLoop(LogisticRegression, train, bank, make_trainer=partial(Trainer, max_epochs=6), devices=1)
    blamed = blame(module, train, queries, loop, attributor="grad_dot")
    blamed.prove(runs=2)
    blamed.save(folder / "digits" / "blame")
    chooser = torch.utils.data.DataLoader(torch.utils.data.Subset(queries.dataset, range(50)), 50)
    edits = curate(loop, chooser, policy="relabel", splits=2)
    edits.report(folder / "digits" / "curation")
    gain = verify(loop, edits, queries, runs=2)
    gain.save(folder / "digits" / "gain")

    evaluate(folder, "binary", SCORES[:, 0], ANSWERS[:, 0], BCE, class_names=NAMES[:2])
    evaluate(folder, "binary_other", SCORES[:, 0] + SCORES[:, 1], ANSWERS[:, 0], BCE, class_names=NAMES[:2])
    logged = evaluate(folder, "multilabel", SCORES, ANSWERS, BCE, class_names=["a", "b", "c"])
    evaluate(folder, "many", *MANY, class_names=[f"kind {number}." for number in range(60)])
    shutil.copytree(STORED / "passes" / "first_release", folder / "old")
    with tensorboard(folder, "--path_prefix", "/behind/a/proxy") as address:
        assert address.endswith("/behind/a/proxy/")
        yield SimpleNamespace(**locals(), table=found.table.to_frame())


@pytest.fixture
def own_page(browser):
    errors = []
    with new_page(browser) as page:
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def window(browser, story):
    """One for most tests, because TensorBoard's own page takes seconds to load."""
    with new_page(browser) as page:
        page.goto(f"{story.address}#lit_attrib")
        yield page


@pytest.fixture
def show(window):
    return partial(opened, window)


def test_a_finding_leads_to_its_cell_and_to_all_its_samples_the_worst_first(show, window, story):
    tab, table = show("digits", "What was found?"), story.table
    (words,) = story.folder.glob("digits/diagnostics/*/findings.json")
    for finding in json.loads(words.read_text())["findings"]:
        expect(tab.get_by_text(" ".join(finding["sentences"]), exact=True)).to_be_visible()
    panel(tab, "Confusion").locator(".pair").first.click()
    counts = metrics.confusion_matrix(table["label"], table["prediction"])
    expect(tab.locator(".matrix .cell")).to_have_text([str(count or "") for count in counts.flat])
    label, said = divmod(int((counts * (1 - np.eye(10))).argmax()), 10)
    expect_pictures(panel(tab, f"“{label}” taken for “{said}”"))
    own = table.query("label == @label and prediction == @said").sort_values("loss", ascending=False)
    assert listed(window, tab) == own["index"].tolist()


def test_a_bin_and_a_slice_list_their_samples(show, window, story):
    tab, table = show("digits", "Where is it wrong?", "Confidence", "33% to 40%"), story.table
    expect(tab.get_by_text(f"ECE is {story.trainer.callback_metrics['val_calibration/ece']:.3f}")).to_be_visible()
    assert sorted(listed(window, tab)) == table.query("5 / 15 < confidence <= 6 / 15")["index"].tolist()
    click(tab, "Slices")
    slices = story.trainer.callbacks[1].result
    panel(tab, "Slices").locator(".row").nth(1).click()
    assert sorted(listed(window, tab)) == slices.members(slices.slices[1].number).tolist()


def test_an_undrawn_pass_has_findings_and_borrows_its_pictures(show):
    tab = show("digits", "What was found?")
    tab.get_by_label("Pass").select_option(label="Validation, epoch 2, step 18")
    expect(tab.get_by_text("The commonest mistake is")).to_be_visible()
    expect_pictures(panel(tab, "Confusion"))


def test_a_dragged_threshold_gives_scikit_learns_figures_and_text_stays_text(show, window):
    tab = show("binary", "Where is it wrong?")
    box = tab.get_by_label("Threshold").bounding_box()
    window.mouse.move(box["x"] + box["width"] / 2, box["y"] + 40)
    window.mouse.down()
    window.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 40, steps=4)
    window.mouse.up()
    threshold = float(tab.get_by_label("Threshold").input_value())
    assert threshold == pytest.approx(0.8, abs=0.02)
    truth, said = ANSWERS[:, 0], SCORES[:, 0].sigmoid() > threshold
    expect(tab.locator(".matrix .cell")).to_have_text(list(map(str, metrics.confusion_matrix(truth, said).flat)))
    figures = metrics.precision_recall_fscore_support(truth, said, average="binary")[:3]
    expect(tab.locator(".meters dd")).to_have_text([f"{figure:.1%}" for figure in figures])
    expect(tab.locator(".matrix th[scope=row]")).to_have_text(NAMES[:2])
    expect(tab.locator("q").first).to_have_text(re.compile(r"<img src=x onerror=alert\(\d+\)>"))
    expect(tab.locator("img, a")).to_have_count(0)


def test_each_label_of_a_multi_label_model_has_its_cells(show, window, story):
    tab = show("multilabel", "What was found?")
    expect(tab.locator(".stat", has_text="ECE")).to_contain_text(f"{story.logged['val_calibration/ece']:.3f}")
    missed = ((ANSWERS[:, 1] == 1) & (SCORES[:, 1] <= 0)).nonzero()[:, 0].tolist()
    click(tab, "Where is it wrong?", f"False negatives of “b”: {len(missed)}")
    assert sorted(listed(window, tab)) == missed


def test_any_of_many_classes_can_be_found(show):
    tab, (logits, labels) = show("many", "Where is it wrong?"), MANY
    tab.get_by_label("Find a class").fill("KIND 57.")
    cells = {pair for pair in zip(labels.tolist(), logits.argmax(dim=1).tolist(), strict=True) if 57 in pair}
    expect(panel(tab, "Cells of").locator(".row")).to_have_count(min(10, len(cells)))


def test_two_runs_are_compared_by_what_was_fixed_and_broken(show, window):
    tab = show("binary", "Where is it wrong?", "Compare")
    tab.get_by_label("Against").select_option(label="many: Validation")
    expect(tab.get_by_text("These passes have different classes.")).to_be_visible()
    tab.get_by_label("Against").select_option(label="binary_other: Validation")
    now, before = ((scores > 0) == ANSWERS[:, 0] for scores in (SCORES[:, 0], SCORES[:, 0] + SCORES[:, 1]))
    fixed, broken = (mask.nonzero()[:, 0].tolist() for mask in (now & ~before, before & ~now))
    expect(tab.locator(".stat strong")).to_have_text([str(len(fixed)), str(len(broken))])
    p = stats.binomtest(len(fixed), len(fixed) + len(broken)).pvalue
    expect(tab.get_by_text(f"gives p {f'= {p:.3f}' if p >= 0.001 else '< 0.001'}")).to_be_visible()
    tab.locator(".stat", has_text="Broken").click()
    assert sorted(listed(window, tab)) == broken


def test_a_mistake_opens_the_training_samples_behind_it_and_the_proof(show, story):
    tab, query = show("digits", "Where is it wrong?"), story.blamed.errors["query"][1]
    click(tab, f"#{query}")
    behind = story.blamed.samples.query("query == @query")["index"]
    expect(tab.locator("dialog .tile")).to_contain_text([f"#{index}" for index in behind])
    expect_pictures(tab.locator("dialog .tile"))
    tab.get_by_role("button", name="See the proof").click()
    expect(tab.get_by_role("heading", name=f"in #{query}")).to_be_visible()
    expect(tab.get_by_role("row", name="The blamed")).to_contain_text(f"{story.blamed.proof['flipped']['blamed']} of 8")
    click(tab, "What do I change?", "Gain")
    expect(tab.get_by_role("row", name="The edits").first).to_contain_text(f"{story.gain.after:.1%}")


def test_decisions_by_keyboard_survive_a_reload_and_download_as_edits(own_page, story):
    own_page.goto(f"{story.address}#lit_attrib")
    tab, frame = opened(own_page, "digits", "What do I change?"), story.edits.frame.copy()
    expect(tab.get_by_text("Suspect 1 of")).to_be_visible()
    other = next(number for number in range(10) if number not in (frame["label"][4], frame["suggested"][4]))
    for key in ["k", "d", "r", "k", "u", "Enter", "c", str(other), "Enter"]:
        own_page.keyboard.press(key)
    expect(tab.get_by_role("heading", name=re.compile(r"^5 of \d+ reviewed"))).to_be_visible()
    own_page.reload()
    expect(tab.get_by_text("Suspect 6 of")).to_be_visible()

    frame.loc[[0, 1, 2, 4], "action"] = ["keep", "drop", "relabel", "relabel"]
    frame.loc[[2, 4], "new_label"] = [frame["suggested"][2], other]
    for choice, expected in [("get the proposed edit", Edits(frame)), ("stay as they are", Edits(frame.head(5)))]:
        tab.get_by_label("Samples not reviewed").select_option(label=choice)
        edits = Edits.load(downloaded(own_page, tab, "Download edits.csv"))
        assert (edits.dropped, edits.relabelled) == (expected.dropped, expected.relabelled)
    assert str(edits.identity) == str(story.edits.identity)
    assert len(edits.chosen_on) == 50 and set(edits.chosen_on) == set(story.edits.chosen_on)
    edited = edits.apply(story.train.dataset)
    assert edited[edited.indices.index(frame["index"][4])][1] == other


def test_a_run_of_the_first_release_opens_with_what_it_has(show):
    tab = show("old", "What was found?")
    expect(panel(tab, "Confusion")).to_contain_text("The commonest mistake is")
    click(tab, "Where is it wrong?")
    expect_pictures(panel(tab, "All mistakes"))
    click(tab, "Why?")
    expect(tab.get_by_text("No mistake of this run has been traced yet")).to_be_visible()


def test_it_follows_tensorboards_dark_theme(show, window):
    body = show("digits").locator("body")
    expect(body).to_have_css("background-color", "rgb(244, 245, 247)")
    window.locator("app-header-dark-mode-toggle button").click()
    window.get_by_role("menuitem", name="Dark").click()
    expect(body).to_have_css("background-color", "rgb(35, 36, 39)")


def test_the_leaderboard_opens_a_methods_queries_and_failed_cases_are_findings(own_page, address, logdir):
    own_page.goto(address)
    own_page.locator(".plugin-name[data-plugin-id=lit_attrib]:visible").click()
    tab = opened(own_page, "lds", "random")
    mean = json.loads((logdir / "lds" / "results.json").read_text())["lds"]["random"]["mean"]
    expect_pictures(panel(tab, "The queries of random"))
    expect(panel(tab, "Query #").locator("circle")).to_have_count(6)
    with downloaded(own_page, tab, "Download all").open(newline="") as file:
        assert np.mean([float(row["lds"]) for row in csv.DictReader(file)]) == pytest.approx(mean)
    panel(opened(own_page, "behavior", "What was found?"), "Behaviour").locator(".pair").first.click()
    expect(tab.locator(".case").first).to_be_visible()
    expect(tab.locator(".figures img")).not_to_have_js_property("naturalWidth", 0)


def test_an_empty_folder_says_so_and_then_follows_what_arrives(own_page, tmp_path):
    with tensorboard(tmp_path) as address:
        own_page.goto(f"{address}#lit_attrib")
        tab = own_page.frame_locator("iframe")
        expect(tab.get_by_text("There are no results of lit_attrib in")).to_be_visible()
        (tmp_path / "run" / "diagnostics" / "val_epoch000_step0").mkdir(parents=True)
        (tmp_path / "run" / "diagnostics" / "val_epoch000_step0" / "predictions.safetensors").write_bytes(b"half")
        expect(tab.get_by_text("The file may be half written")).to_be_visible()
        accuracy = evaluate(tmp_path, "run", *MANY)["val_classification/accuracy"]
        expect(tab.get_by_text(f"Accuracy is {accuracy:.1%}")).to_be_visible()


def test_reports_open_from_disk_alone_and_keep_decisions(own_page, story, tmp_path):
    asked = []
    own_page.on("request", lambda request: asked.append(request.url))
    (report,) = story.folder.glob("digits/diagnostics/*/report.html")
    own_page.goto(shutil.copy(report, tmp_path / "pass.html").as_uri())
    expect(panel(own_page, "Slices")).to_be_visible()
    click(own_page, "Where is it wrong?")
    expect_pictures(panel(own_page, "All mistakes"))
    assert sorted(listed(own_page, own_page)) == story.table.query("label != prediction")["index"].tolist()

    own_page.goto(shutil.copy(story.folder / "digits" / "curation" / "report.html", tmp_path / "edits.html").as_uri())
    click(own_page, "What do I change?")
    own_page.keyboard.press("d")
    own_page.reload()
    edits = Edits.load(downloaded(own_page, own_page, "Download edits.csv"))
    assert story.edits.frame["index"][0] in edits.dropped and len(edits.relabelled) > 1
    fetched = {url.rpartition("/")[2] for url in asked if not url.startswith(("data:", "blob:"))}
    assert fetched == {"pass.html", "edits.html"}
