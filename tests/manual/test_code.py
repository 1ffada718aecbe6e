"""Each page's Python and `lit-attrib` commands, in their order, on a small module that stands for the reader's."""

import shlex
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import nn

from lit_attrib import cli
from lit_attrib.counterfactuals import data as glyphs
from tests.manual.pages import FENCE, PAGES, commands_in, text_of
from tests.run.conftest import run as run
from tests.toys import Toy, loader, make_loop, margins, trained

TRAIN, QUERIES = loader(400, batch_size=100, shuffle=True), loader(80, seed=1, batch_size=40)


class Mine(Toy):
    class_names = ("negative", "positive", "neutral")

    def __init__(self):
        super().__init__(0.3, partial(nn.Linear, 5, 3))

    def forward(self, x):
        """It takes the behavioural page's texts too."""
        return self.net(x if torch.is_tensor(x) else torch.tensor([[len(text) / 10] * 5 for text in x]))

    def test_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx)


class Data(LightningDataModule):
    def train_dataloader(self):
        return TRAIN

    def val_dataloader(self):
        return QUERIES

    def test_dataloader(self):
        return QUERIES


@pytest.fixture
def readers_names(monkeypatch, tmp_path, one_core, no_pictures):
    """What the pages take for the reader's own. All else they must import."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr(glyphs, "TRAIN_SIZE", 256)
    monkeypatch.setattr(glyphs, "VAL_SIZE", 400)
    module, loop = trained(Mine(), TRAIN), make_loop(Mine, TRAIN, "earlier", num_subsets=6)
    inputs, labels = QUERIES.dataset.tensors
    return {
        **{"torch": torch, "partial": partial, "Trainer": partial(Trainer, max_epochs=2)},
        **{"module": module, "trained_module": module, "MyModule": Mine, "make_module": Mine, "data": Data()},
        **dict.fromkeys(["train_data", "train_loader", "loader"], TRAIN),
        **dict.fromkeys(["queries", "query_loader", "test_loader"], QUERIES),
        **{name: torch.randn(400, 80) for name in ("scores", "score", "mine", "trak")},
        **{"loop": loop, "bank": loop.run(), "logits": module(inputs), "labels": labels, "model": nn.Linear(5, 3)},
        "train_func": lambda loader: nn.Linear(5, 3),
        "target_func": lambda model, loader: torch.cat([margins(model(x), y) for x, y in loader]),
    }


@pytest.mark.filterwarnings("ignore:register counts only in the model_conf")
# The tutorial downloads its backbone, and `make test-package` follows it.
@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in text_of(page) and page != "tutorial"])
def test_the_pages_code_runs(page, readers_names, run):
    own = "model=custom model._target_=tests.toys.Toy data=custom data._target_=tests.toys.Blobs stages=fit"
    for epochs, name in enumerate(["old", "new"] if "runs/old" in text_of(page) else [], start=1):
        run(f"{own} trainer.max_epochs={epochs} output_dir=runs/{name}")
    for language, block in FENCE.findall(text_of(page)):
        if language == "python":
            if block.startswith("# "):  # a file, by its name
                path = Path(block.split()[1])
                path.parent.mkdir(exist_ok=True)
                path.write_text(block)
            exec(compile(block, str(PAGES[page]), "exec"), readers_names)
        for command in commands_in(block):
            if command.startswith("lit-attrib "):
                assert cli.main(shlex.split(command, comments=True)[1:]) in (0, 1)  # a behavioural test may fail
