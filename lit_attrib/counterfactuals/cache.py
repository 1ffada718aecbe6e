"""Training a setting's classifier once, and finding it again."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pooch
from lightning.pytorch import Trainer

from lit_attrib.counterfactuals.classifier import GlyphClassifier
from lit_attrib.counterfactuals.data import GlyphData
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import seeded
from lit_attrib.plugins.environment import IndependentEnvironment
from lit_attrib.reports.terminal import say
from lit_attrib.retrain.environment import fit_environment
from lit_attrib.storage.describe import digest
from lit_attrib.storage.files import Format, PathLike, as_path, set_aside
from lit_attrib.storage.model_file import read_own, write_model
from lit_attrib.storage.recipe import recipe_hash
from lit_attrib.storage.tensors import Damaged

# Its version must rise with any change to the renderer, the network or its training that `_recipe` does not show.
FORMAT = Format("lit_attrib.glyph_classifier", 1)
EPOCHS, PEAK_LR = 4, 5e-3


def trained_classifier(data: GlyphData, folder: PathLike | None) -> GlyphClassifier:
    recipe = _recipe(data)
    path = _writable(folder) / f"{recipe_hash(recipe)}.safetensors"
    with seeded(data.seed):
        module = GlyphClassifier(PEAK_LR)
    found = path.exists()
    try:
        state, stored = read_own(path)
    except Damaged:
        state, stored = {}, {}
    if stored == recipe:
        module.load_state_dict(state)
        return module
    if found:  # it may be a classifier that someone has put there
        with suppress(FileNotFoundError):  # another process has just set it aside
            say(f"{path} is damaged or was replaced. It is kept as {set_aside(path).name}.")
    say(f"Training the classifier for n_corr={data.n_corr}, corr_level={data.corr_level}, seed={data.seed}.")
    _fit(module, data)
    write_model(path, module.state_dict(), recipe)
    return module


def _recipe(data: GlyphData) -> dict[str, Any]:
    return {
        "format": str(FORMAT),
        "n_corr": data.n_corr,
        "corr_level": data.corr_level,
        "seed": data.seed,
        "epochs": EPOCHS,
        "peak_lr": PEAK_LR,
        "batch_size": data.batch_size,
        # Another release of matplotlib, Pillow or NumPy may draw other glyphs or samples.
        "data": digest([data.train_latents, data.train_labels, *data.generator.buffers()]),
    }


def _writable(folder: PathLike | None) -> Path:
    path = pooch.os_cache("lit_attrib") / "counterfactuals" if folder is None else as_path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The cache {path} cannot be made ({one_line(error)}). Give another data_path.") from error
    return path


def _fit(module: GlyphClassifier, data: GlyphData) -> None:
    # On one CPU thread, so that a seed means the same classifier with any number of cores or GPUs.
    with fit_environment(threads=1), seeded(data.seed):
        plugins: list[Any] = [IndependentEnvironment()]
        trainer = Trainer(accelerator="cpu", devices=1, max_epochs=EPOCHS, barebones=True, plugins=plugins)
        trainer.fit(module, data.train_dataloader())
