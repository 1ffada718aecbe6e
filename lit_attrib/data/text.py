"""Passages of any text, for a small language model."""

import re
from collections import Counter
from pydoc_data.topics import topics

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import whole_number
from lit_attrib.storage.files import as_path


class Passages(LightningDataModule):
    """Runs of `length` words and signs from a text file. By default that is the language reference that Python ships.

    Attributes:
        vocabulary: The commonest `words`. The first stands for all others.
    """

    def __init__(
        self,
        path: str | None = None,
        batch_size: int = 32,
        train_size: int = 400,
        num_queries: int = 50,
        words: int = 1000,
        length: int = 32,
        seed: int = 0,
    ) -> None:
        super().__init__()
        sizes = [whole_number("train_size", train_size, least=1), whole_number("num_queries", num_queries, least=1)]
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        length, seed = whole_number("length", length, least=2), whole_number("seed", seed, least=0)
        tokens = re.findall(r"\w+|[^\w\s]", _read(path).lower())
        commonest = Counter(tokens).most_common(whole_number("words", words, least=2) - 1)
        self.vocabulary = ["<unk>", *(word for word, _ in commonest)]
        self.vocabulary += [f"<{number}>" for number in range(len(self.vocabulary), words)]
        numbers = {word: number for number, word in enumerate(self.vocabulary)}
        if (found := len(tokens) // length) < sum(sizes):
            raise InputError(f"The text has {found:,} passages of {length} tokens. Lower train_size or num_queries.")
        passages = torch.tensor([numbers.get(token, 0) for token in tokens[: found * length]]).view(found, length)
        order = torch.randperm(found, generator=torch.Generator().manual_seed(seed))[: sum(sizes)]
        self.train_set, self.query_set = (TensorDataset(passages[rows]) for rows in order.split(sizes))

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return DataLoader(self.query_set, self.batch_size)


def _read(path: str | None) -> str:
    if path is None:  # without the rules that underline its headings and frame its tables
        return re.sub(r"[-=*+~|]{3,}", " ", "\n".join(dict.fromkeys(topics.values())))
    try:
        return as_path(str(path)).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read ({one_line(error)}). Give a text file in UTF-8.") from error
