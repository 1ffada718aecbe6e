"""How fast the lit_attrib tab is with 50,000 samples of 1,000 classes, and what it adds to the start of TensorBoard.

make install-browser && make benchmark NAME=tab
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from measuring import QUIET, in_fresh_process

from tests.browser.viewer import chromium, new_page, tensorboard

SAMPLES, CLASSES = 50_000, 1000
# From the click to the end of the first frame that is drawn after it.
CLICK = """button => new Promise(done => {
    const start = performance.now();
    button.click();
    requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)));
})"""
# When each answer of the plugin had arrived, which tells its share of the wait from that of TensorBoard's own page.
ARRIVALS = """() => performance.getEntriesByType("resource")
    .map(one => `${one.name.split(/[=/]/).at(-1)} ${(one.responseEnd / 1000).toFixed(2)}`).slice(0, 5).join(", ")"""
CLICKS = {
    "Open the confusion matrix": ".question:has-text('Where')",
    "A cell": ".matrix .cell:enabled:not(.right)",
    "A sample": "button.tile",
    "Close it": "dialog .button",
    "Open the reliability diagram": ".tab:has-text('Confidence')",
    "Its fullest bin": ".list .row",
    "Back to the findings": ".question:has-text('found')",
}
START = """
import time
from importlib.metadata import entry_points
from tensorboard import default, program
from tensorboard.plugins.base_plugin import TBContext
ours = entry_points(group="tensorboard_plugins")["lit_attrib"]
start = time.perf_counter()
plugin = ours.load()(TBContext(logdir={logdir!r}))
plugin.get_plugin_apps(), plugin.frontend_metadata()
loaded = time.perf_counter()
assert plugin.is_active()
print(loaded - start, time.perf_counter() - loaded)
"""


def write_pass(logdir: Path) -> None:
    import torch
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.loggers import TensorBoardLogger

    from lit_attrib import Diagnostics

    torch.manual_seed(0)
    labels, logits, each = torch.arange(SAMPLES) % CLASSES, torch.randn(SAMPLES, CLASSES), torch.arange(SAMPLES)
    logits[each, labels] += 4 + 12 * torch.rand(SAMPLES)
    logits[each, labels ^ torch.randint(1, 8, (SAMPLES,))] += 12 * torch.rand(SAMPLES)
    pictures = torch.nn.functional.interpolate(torch.rand(50, 3, 16, 16), 96, mode="bilinear")

    class Model(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = torch.nn.Identity()

        def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
            torch.nn.functional.cross_entropy(self.net(batch[1]), batch[2])

    data = [(pictures[index % 50], logits[index], labels[index]) for index in range(SAMPLES)]
    callback = Diagnostics(class_names=[f"class {number}" for number in range(CLASSES)], per_class=0)
    trainer = Trainer(callbacks=[callback], **QUIET | {"logger": TensorBoardLogger(logdir)})
    trainer.validate(Model(), torch.utils.data.DataLoader(data, 250), verbose=False)


def first_view(place: Any, start: float) -> str:
    times = []
    for shown in (".words", ".pair img"):
        place.locator(shown).first.wait_for()
        times.append(time.perf_counter() - start)
    return "words after {:.2f} s, all evidence after {:.2f} s".format(*times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logdir", type=Path, help="keep the pass here, and reuse it next time")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        logdir = arguments.logdir or Path(scratch)
        if not any(logdir.rglob("report.html")):
            in_fresh_process(write_pass, logdir)
        (report,) = logdir.rglob("report.html")
        clicks: dict[str, list[float]] = {name: [] for name in CLICKS}
        for _ in range(arguments.repeats):
            with tensorboard(logdir) as address, new_page(browser) as page:
                page.goto(address, wait_until="networkidle")
                start, tab = time.perf_counter(), page.frame_locator("iframe")
                page.locator(".plugin-name[data-plugin-id=lit_attrib]:visible").click()
                print("The tab, in a new TensorBoard:", first_view(tab, start))
                print("  Seconds since TensorBoard opened its frame:", tab.locator("body").evaluate(ARRIVALS))
                for name, button in CLICKS.items():
                    clicks[name].append(tab.locator(button).first.evaluate(CLICK))
                start = time.perf_counter()
                page.goto(report.absolute().as_uri())
                print(f"report.html of {report.stat().st_size / 1e6:.1f} MB:", first_view(page, start))
            said = subprocess.check_output([sys.executable, "-c", START.format(logdir=str(logdir))])
            print("Added to the start {:.3f} s, and to the first page {:.3f} s".format(*map(float, said.split())))
        for name, times in clicks.items():
            print(f"{name}: {median(times):.3f} s, at most {max(times):.3f} s")


if __name__ == "__main__":
    main()
