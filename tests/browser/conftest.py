import shlex
import sys
import time

import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from playwright.sync_api import expect

from lit_attrib import Diagnostics
from lit_attrib.run import main
from tests.browser.viewer import chromium, new_page, tensorboard
from tests.callbacks.helpers import Echo, overconfident, rows
from tests.toys import QUIET

NAMES = ["<b>bold</b>", "[link](x)", "a|b", "__c__"]
SMALL = "model=logreg data.train_size=200 data.num_queries=40 trainer.max_epochs=2 trainer.accelerator=cpu"
# The two differ in their keys, in their metrics, and in whether `precision` is a number or a word.
RUNS = {
    "lds": "+experiment=lds_mnist attributor=[random,grad_dot] retrain.num_subsets=6 retrain.runs_per_subset=2 "
    "retrain.devices=1 retrain.stack=1 callbacks=[calibration,classification] trainer.precision=32",
    "behavior": "+experiment=behavior_mnist behavior.samples=10 callbacks=[behavior]",
}


@pytest.fixture(scope="session")
def logdir(tmp_path_factory):
    """Runs of two experiments, and one of a bare callback."""
    folder = tmp_path_factory.mktemp("logs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("work"))
        for name, options in RUNS.items():
            patch.setattr(sys, "argv", ["run", *shlex.split(f"{options} {SMALL}"), f"output_dir={folder / name}"])
            main()
    logger = TensorBoardLogger(folder, name="", version="bare", default_hp_metric=False)
    trainer = Trainer(callbacks=[Diagnostics(class_names=NAMES)], **QUIET | {"logger": logger})
    trainer.validate(Echo(), rows(*overconfident(600, factor=3), 200), verbose=False)
    return folder


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def address(logdir):
    with tensorboard(logdir) as address:
        yield address


@pytest.fixture(scope="session")
def page(browser, address):
    with new_page(browser) as page:
        # The server answers before it has read the runs, and a page opened then would stay half empty.
        deadline = time.monotonic() + 30
        while len(page.request.get(f"{address}data/plugin/text/tags").json()) < len(RUNS) + 1:
            assert time.monotonic() < deadline, "TensorBoard does not find all runs."
            time.sleep(0.2)
        page.goto(address)
        yield page


@pytest.fixture
def tab(page):
    """Opens a tab, and gives the element that holds it."""

    def tab(plugin, element):
        page.locator(f".plugin-name[data-plugin-id={plugin}]:visible").click()
        return page.locator(element)

    return tab
