"""A small unchanged module and its data for each task, written as people write them."""

from dataclasses import dataclass
from functools import partial

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

WORDS = ["pad", "the", "cat", "dog", "sat", "ran", "on", "mat"]


class Module(LightningModule):
    def __init__(self, make_net, loss, **attributes):
        super().__init__()
        self.net, self.loss = make_net(), loss
        vars(self).update(attributes)

    def training_step(self, batch, batch_idx):
        return self.loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx), batch_size=len(batch[0]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


def flat_cross_entropy(logits, labels):
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))


def next_token_loss(logits, tokens):
    return flat_cross_entropy(logits[:, :-1], tokens[:, 1:])


def masked_answers(logits, labels):
    known = ~labels.isnan()
    return F.binary_cross_entropy_with_logits(logits[known], labels[known])


def squared_error(outputs, targets):
    return F.mse_loss(outputs.squeeze(1), targets)


def normal_loss(outputs, targets):
    return F.gaussian_nll_loss(outputs[:, :2], targets, F.softplus(outputs[:, 2:]))


def dice(logits, masks):
    p = logits.sigmoid()[:, 0]
    return (1 - (2 * (p * masks).sum((1, 2)) + 1) / ((p + masks).sum((1, 2)) + 1)).mean()


def padded(samples):
    inputs, labels = zip(*samples, strict=True)
    return pad_sequence(inputs, batch_first=True), pad_sequence(labels, batch_first=True, padding_value=-100)


def sentences(n, tagged):
    """Of several lengths. A word is mostly followed by the next one, and its tag is its number modulo 3."""
    texts = [1 + (torch.randint(7, ()) + (1 + (torch.rand(4 + k % 4) < 0.3)).cumsum(0)) % 7 for k in range(n)]
    return [(text, text % 3 if tagged else text) for text in texts]


def answers(n):
    x = torch.randn(n, 4)
    return TensorDataset(
        x, (x[:, :3] + 0.1 * torch.randn(n, 3) > 0).float().masked_fill(torch.rand(n, 3) < 0.1, torch.nan)
    )


def values(n, outputs=1):
    x = torch.randn(n, 4)
    return TensorDataset(x, (x[:, :outputs] + x[:, 3:] + 0.1 * torch.randn(n, outputs)).squeeze(1))


def images(n, binary):
    x = torch.randn(n, 3, 6, 5)
    noisy = x + 0.3 * torch.randn_like(x)
    return TensorDataset(x, (noisy[:, 0] > 0).float() if binary else noisy.argmax(1).masked_fill(x[:, 0] > 1.5, 255))


def classes(n):
    x = torch.randn(n, 4)
    return TensorDataset(x, (x[:, :3] + 0.3 * torch.randn(n, 3)).argmax(1))


def over_tokens(outputs):
    return nn.Sequential(nn.Embedding(len(WORDS), 4), nn.Linear(4, outputs))


@dataclass(frozen=True)
class Case:
    kind: str
    make_module: object
    make_data: object
    collate: object = None

    def loader(self, n, seed=0, batch_size=12):
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return DataLoader(self.make_data(n), batch_size, collate_fn=self.collate)


def module(make_net, loss, **attributes):
    return partial(Module, make_net, loss, **attributes)


CASES = {
    "classes": Case("classes", module(partial(nn.Linear, 4, 3), F.cross_entropy), classes),
    "multi-label": Case(
        "multilabel", module(partial(nn.Linear, 4, 3), masked_answers, class_names=list("abc")), answers
    ),
    "regression": Case("regression", module(partial(nn.Linear, 4, 1), squared_error), values),
    "variance": Case("regression", module(partial(nn.Linear, 4, 4), normal_loss), partial(values, outputs=2)),
    "language": Case(
        "tokens",
        module(partial(over_tokens, 8), next_token_loss, vocab=WORDS),
        partial(sentences, tagged=False),
        padded,
    ),
    "tagging": Case(
        "tokens",
        module(partial(over_tokens, 3), flat_cross_entropy, vocab=WORDS),
        partial(sentences, tagged=True),
        padded,
    ),
    "segmentation": Case(
        "pixels",
        module(partial(nn.Conv2d, 3, 3, 1), partial(F.cross_entropy, ignore_index=255)),
        partial(images, binary=False),
    ),
    "dice": Case("pixels", module(partial(nn.Conv2d, 3, 1, 1), dice), partial(images, binary=True)),
}
