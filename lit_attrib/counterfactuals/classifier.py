"""The classifier f that is explained, unless the user brings one. It is trained once for each setting, and kept."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pooch
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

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

_CONVOLUTIONS = ((1, 16, 5), (16, 32, 3), (32, 64, 3))  # inputs, outputs and kernel size; each halves the image

# Its version must rise with any change to the renderer, the network or its training that `_recipe` does not show.
FORMAT = Format("lit_attrib.glyph_classifier", 1)
EPOCHS, PEAK_LR = 4, 5e-3


class GlyphClassifier(LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.lr = lr
        self.convolutions = nn.ModuleList(nn.Conv2d(*sizes, stride=2, padding=sizes[2] // 2) for sizes in _CONVOLUTIONS)
        self.norms = nn.ModuleList(nn.BatchNorm2d(outputs) for _, outputs, _ in _CONVOLUTIONS)
        self.hidden, self.head = nn.Linear(64 * 4 * 4, 64), nn.Linear(64, 2)
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            images = norm(convolution(images)).relu_()
        return self.head(self.hidden(images.flatten(1)).relu_())

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        return F.cross_entropy(self(images), labels)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.lr, int(self.trainer.estimated_stepping_batches))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class FrozenClassifier(nn.Module):
    """The function that a trained GlyphClassifier computes, rearranged for explainers.

    Gradients reach the image sooner, and no matrix product is left. Those round by the size of the batch, and fifty
    steps of an optimiser would blow that up into other counterfactuals.
    """

    def __init__(self, trained: GlyphClassifier) -> None:
        super().__init__()
        pairs: Iterable[tuple[Any, Any]] = zip(trained.eval().convolutions, trained.norms, strict=True)
        first, second, third = (fuse_conv_bn_eval(*pair) for pair in pairs)
        # A backward pass into a single channel wastes the CPU's vectors, so 2 x 2 pixels become four channels.
        blocked = _convolution(F.pixel_unshuffle(F.pad(first.weight, (0, 1, 0, 1)), 2), first.bias, padding=1)
        hidden = _convolution(trained.hidden.weight.view(64, 64, 4, 4), trained.hidden.bias, padding=0)
        self.layers, self.head = nn.ModuleList([blocked, second, third, hidden]), trained.head
        self.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        if len(images) == 1:  # for which torch picks other kernels
            return self(images.expand(2, -1, -1, -1))[:1]
        features = F.pixel_unshuffle(images, 2).contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            features = layer(features).relu_()
        return (features.flatten(1)[:, None] * self.head.weight).sum(dim=2) + self.head.bias


def _convolution(weight: Tensor, bias: Tensor, padding: int) -> nn.Conv2d:
    outputs, inputs, size, _ = weight.shape
    layer = nn.Conv2d(inputs, outputs, size, padding=padding, device="meta")
    layer.load_state_dict({"weight": weight.detach(), "bias": bias.detach()}, assign=True)
    return layer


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
