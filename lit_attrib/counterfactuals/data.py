"""GlyphData."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from scipy.spatial.distance import pdist, squareform
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib.counterfactuals.glyphs import CHARACTERS, FONTS, Renderer, atlas
from lit_attrib.exceptions import InputError
from lit_attrib.options import LARGEST_SEED, whole_number

TRAIN_SIZE, VAL_SIZE = 16_000, 4_000
_LABEL_NOISE = 0.05


class GlyphData(LightningDataModule):
    """The benchmark's data, as batches of images (N, 1, 32, 32) in [-1, 1] and labels (N,), to train a classifier on.

    A label is the parity of the character's number, inverted for one sample in twenty. The font is a shortcut to it.

    Args:
        n_corr: How many fonts are correlated with a label, half of them with each: 6 or 10.
        corr_level: The share of samples whose font is one of their label's: 0.5 or 0.95. The rest have any font.
        seed: Decides the samples.
        batch_size: Of both loaders.
    """

    def __init__(self, *, n_corr: int = 10, corr_level: float = 0.95, seed: int = 0, batch_size: int = 128) -> None:
        super().__init__()
        if n_corr not in (6, 10) or corr_level not in (0.5, 0.95):
            raise InputError(f"n_corr is 6 or 10 and corr_level is 0.5 or 0.95, not {n_corr!r} and {corr_level!r}.")
        whole_number("seed", seed, least=0, most=LARGEST_SEED)
        self.n_corr, self.corr_level, self.seed = int(n_corr), float(corr_level), int(seed)
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        latents, labels = _draw(self.n_corr, self.corr_level, self.seed)
        self.train_latents, self.val_latents = latents.split([TRAIN_SIZE, VAL_SIZE])
        self.train_labels, self.val_labels = labels.split([TRAIN_SIZE, VAL_SIZE])
        self.generator = Renderer(*self.val_latents.aminmax(dim=0))

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self._train_set, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return DataLoader(self._val_set, self.batch_size)

    @cached_property
    def _train_set(self) -> TensorDataset:
        return TensorDataset(self._images(self.train_latents), self.train_labels)

    @cached_property
    def _val_set(self) -> TensorDataset:
        return TensorDataset(self._images(self.val_latents), self.val_labels)

    def _images(self, latents: Tensor) -> Tensor:
        return torch.cat([self.generator(part) for part in latents.split(256)])


def correlated_fonts(n_corr: int) -> np.ndarray:
    """The numbers (2, n_corr / 2) of each label's fonts: the oddest, then the farthest from those, dealt in turn.

    Distances are between pixels rather than embeddings, because a shortcut is only taken if it can be seen.
    """
    distances = squareform(pdist(atlas().glyphs.transpose(0, 1).flatten(1)))
    chosen = [distances.mean(axis=0).argmax()]
    while len(chosen) < n_corr:
        chosen.append(distances[chosen].min(axis=0).argmax())
    return np.array([chosen[0::2], chosen[1::2]])


def _draw(n_corr: int, corr_level: float, seed: int) -> tuple[Tensor, Tensor]:
    random, size = np.random.default_rng([seed, n_corr, round(100 * corr_level)]), TRAIN_SIZE + VAL_SIZE
    characters = random.integers(len(CHARACTERS), size=size)
    labels = (characters + (random.random(size) < _LABEL_NOISE)) % 2
    telling = correlated_fonts(n_corr)[labels, random.integers(n_corr // 2, size=size)]
    fonts = np.where(random.random(size) < corr_level, telling, random.integers(len(FONTS), size=size))
    colours, poses = random.choice([-1, 1], (size, 1)), random.uniform(-np.sqrt(3), np.sqrt(3), (size, 4))
    latents = np.hstack([atlas().characters.numpy()[characters], atlas().fonts.numpy()[fonts], colours, poses])
    return torch.tensor(latents, dtype=torch.float32), torch.tensor(labels)
