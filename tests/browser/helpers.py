"""What a user does in the lit_attrib tab, and the runs that they look at."""

import csv

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from playwright.sync_api import expect

from tests.toys import QUIET


def trainer_of(folder, name, *callbacks, **options):
    logger = TensorBoardLogger(folder, name="", version=name, default_hp_metric=False)
    return Trainer(callbacks=list(callbacks), **QUIET | {"logger": logger} | options)


def opened(page, run, *buttons):
    tab = page.frame_locator("iframe")
    tab.get_by_label("Run", exact=True).select_option(run)
    click(tab, *buttons)
    return tab


def click(tab, *buttons):
    for name in buttons:
        tab.get_by_role("button", name=name, exact=True).click()


def panel(tab, title):
    return tab.locator(".panel").filter(has=tab.get_by_role("heading", name=title, level=2)).last


def downloaded(page, tab, button):
    with page.expect_download() as download:
        click(tab, button)
    return download.value.path()


def listed(page, tab):
    """The indices of all samples in the list."""
    with downloaded(page, tab, "Download list").open(newline="") as file:
        return [int(row["index"]) for row in csv.DictReader(file)]


def expect_pictures(place):
    expect(place.locator("img.sample").first).not_to_have_js_property("naturalWidth", 0)
