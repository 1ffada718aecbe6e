"""CIFAR-10 (Krizhevsky, Nair and Hinton). Its Python version is a pickle, and is never read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib.data.folders import read_class_folders
from lit_attrib.data.pictures import Labelled, Pictures, open_picture
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.storage.files import as_path

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_RECORD = 1 + 3 * 32 * 32


class CIFAR10(LightningDataModule):
    """`root` holds the binary version, or `train` and `test` with a folder per class.

    Of the pictures of `classes` (None: all), `seed` picks `train_size` and `num_queries` (None: all). The queries are
    the validation and the test data. They have 32 x 32 pixels, unless `prepare_pictures_for` is called.
    """

    mean, std = 0.5, 0.25
    image_processor: Any = None

    def __init__(
        self,
        root: str,
        classes: Sequence[str] | None = None,
        batch_size: int = 64,
        train_size: int | None = None,
        num_queries: int | None = 500,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.root, self.classes = as_path(str(root)), list(classes or CLASSES)
        if len(set(self.classes) & set(CLASSES)) < max(2, len(self.classes)):
            raise InputError(f"classes must be two or more of {', '.join(CLASSES)}, each once; not {classes}.")
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self.seed = whole_number("seed", seed, least=0)
        self.train_size, self.num_queries = train_size, num_queries

    def prepare_pictures_for(self, module: Any) -> None:
        """Send all pictures through the module's `image_processor`, if it has one. A run calls this before `setup`."""
        self.image_processor = getattr(module, "image_processor", None)

    def setup(self, stage: str) -> None:
        if stage == "fit" and not hasattr(self, "train_set"):
            self.train_set = self._sample("train", "train_size", self.train_size)
        if not hasattr(self, "query_set"):
            self.query_set = self._sample("test", "num_queries", self.num_queries)

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.train_set, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.query_set, shuffle=False)

    def test_dataloader(self) -> DataLoader[Any]:
        return self.val_dataloader()

    def _loader(self, dataset: TensorDataset | Pictures, *, shuffle: bool) -> DataLoader[Any]:
        if isinstance(dataset, Pictures):
            return dataset.loader(self.batch_size, shuffle=shuffle)
        return DataLoader(dataset, self.batch_size, shuffle=shuffle)

    def _sample(self, split: str, option: str, count: int | None) -> TensorDataset | Pictures:
        found = [
            (picture, self.classes.index(name))
            for part in self._parts(split)
            for picture, label in zip(part.pictures, part.labels, strict=True)
            if (name := part.classes[label].lower()) in self.classes
        ]
        if absent := set(self.classes) - {self.classes[label] for _, label in found}:
            raise InputError(f"The {split} data in {self.root} has no {' or '.join(sorted(absent))}. Check the folder.")
        if count is not None and whole_number(option, count, least=1) > len(found):
            raise InputError(f"{option} is {count:,}, but there are only {len(found):,} such pictures. Lower it.")
        chosen = [found[row] for row in np.random.default_rng(self.seed).permutation(len(found))[:count]]
        pictures, labels = [picture for picture, _ in chosen], [label for _, label in chosen]
        if self.image_processor is not None:
            return Pictures(Labelled(pictures, labels, self.classes), self, {})
        pixels = np.stack([np.asarray(open_picture(picture).convert("RGB").resize((32, 32))) for picture in pictures])
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous().div(255).sub_(self.mean).div_(self.std)
        return TensorDataset(images, torch.tensor(labels))

    def _parts(self, split: str) -> list[Labelled]:
        if (self.root / split).is_dir():
            return [read_class_folders(self.root / split)]
        if (test := find_test_batch(self.root)) is None:
            raise InputError(
                f"{self.root} has no CIFAR-10. Unpack cifar-10-binary.tar.gz there, or lay pictures out as "
                f"{split}/<class>/<picture>."
            )
        return list(map(read_batch, [test] if split == "test" else sorted(test.parent.glob("data_batch_*.bin"))))


def find_test_batch(root: Path) -> Path | None:
    if any((root / folder / "test_batch").is_file() for folder in ("", "cifar-10-batches-py")):
        raise InputError(f"{root} has CIFAR-10's Python version, which is a pickle. Get its binary version instead.")
    candidates = (root / folder / "test_batch.bin" for folder in ("", "cifar-10-batches-bin"))
    return next(filter(Path.is_file, candidates), None)


def read_batch(path: Path) -> Labelled:
    content = np.fromfile(path, dtype=np.uint8)
    if not len(content) or len(content) % _RECORD or content[::_RECORD].max() >= len(CLASSES):
        raise InputError(f"{path} is truncated, or no CIFAR-10 batch of {_RECORD}-byte records. Unpack it again.")
    records = content.reshape(-1, _RECORD)
    return Labelled(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0].tolist(), CLASSES)
