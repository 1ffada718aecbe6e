"""A causal transformer that is small enough to be retrained hundreds of times on a CPU."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.exceptions import InputError
from lit_attrib.options import real_number, whole_number

_HEAD = 16  # the width of an attention head


class LanguageModel(LightningModule):
    """One block over batches of (tokens,), in which each token predicts the next."""

    def __init__(self, words: int = 1000, length: int = 32, width: int = 32, lr: float = 0.01) -> None:
        super().__init__()
        if whole_number("width", width, least=_HEAD) % _HEAD:
            raise InputError(f"width must be a multiple of {_HEAD}, not {width}.")
        self.lr = real_number("lr", lr)
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.attend, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.head = nn.Linear(width, words)
        for table in (self.words, self.places):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, tokens: Tensor) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        hidden = self.words(tokens) + self.places(places)
        query, key, value = self.attend(_normed(hidden)).unflatten(-1, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.mix(attended.transpose(1, 2).flatten(2))
        return self.head(_normed(hidden + self.feed(_normed(hidden))))

    def training_step(self, batch: tuple[Tensor], batch_idx: int) -> Tensor:
        (tokens,) = batch
        return F.cross_entropy(self(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    def validation_step(self, batch: tuple[Tensor], batch_idx: int) -> None:
        self.log("val/loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)


def _normed(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:])
