"""Test images from a folder, whichever of three layouts it has."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from lit_attrib.data import cifar, mnist
from lit_attrib.data.folders import read_class_folders
from lit_attrib.data.pictures import Labelled, Pictures
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.storage.files import as_path


class Images(LightningDataModule):
    """`root` holds a folder per class, MNIST's IDX test files, or CIFAR-10's `test_batch.bin`.

    Pictures go through the model's `image_processor`. If it has none, or with `pad`, they are padded to a square.
    `size` (of that square), `channels`, `mean` and `std` replace what the processor or the model's `image_format` says.
    """

    def __init__(
        self,
        root: str,
        batch_size: int = 64,
        num_workers: int = 0,
        size: int | None = None,
        channels: int | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        pad: bool = False,
    ) -> None:
        super().__init__()
        self.root = as_path(str(root))
        if not self.root.is_dir():
            raise InputError(f"There is no folder {self.root}. Check the path; an archive must be unpacked first.")
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self.num_workers = whole_number("num_workers", num_workers, least=0)
        if not isinstance(pad, bool):
            raise InputError(f"pad must be true or false, not {pad!r}.")
        self._overrides = {"size": size, "channels": channels, "mean": mean, "std": std, "pad": pad}

    def setup(self, stage: str) -> None:
        self._data = self._read()
        self.classes = self._data.classes

    def test_dataloader(self) -> DataLoader[Any]:
        pictures = Pictures(self._data, getattr(self.trainer, "lightning_module", None), self._overrides)
        return pictures.loader(self.batch_size, num_workers=self.num_workers)

    def val_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()

    def _read(self) -> Labelled:
        if mnist.find_file(self.root, "t10k-images-idx3-ubyte"):
            images, labels = mnist.read_split(self.root, "t10k")
            return Labelled(images, labels.tolist(), mnist.DIGITS)
        if batch := cifar.find_test_batch(self.root):
            return cifar.read_batch(batch)
        return read_class_folders(self.root)
