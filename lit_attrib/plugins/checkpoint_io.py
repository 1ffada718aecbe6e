"""AtomicCheckpointIO."""

from typing import TYPE_CHECKING, Any

import lightning.pytorch
import torch
from lightning.pytorch.plugins import CheckpointIO

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike, as_address, atomic_write, local_copy
from lit_attrib.storage.model_file import read_model, write_model

if TYPE_CHECKING:
    _OlderCheckpointIO = object
else:
    from pytorch_lightning.plugins import CheckpointIO as _OlderCheckpointIO


class AtomicCheckpointIO(CheckpointIO, _OlderCheckpointIO):
    """Writes a checkpoint, local or remote, whole or not at all, and reads nothing but tensors and plain values.

    A path that ends in `.safetensors` holds the weights alone, with a checksum, as a bank's models do. So
    `trainer.test(module, ckpt_path=bank.paths[0])` works.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: PathLike, storage_options: Any = None) -> None:
        if storage_options is not None:
            raise InputError("AtomicCheckpointIO takes no storage_options. Configure the file system through fsspec.")
        with atomic_write(path) as draft:
            if draft.suffix == ".safetensors":
                write_model(draft, checkpoint["state_dict"])
            else:
                torch.save(checkpoint, draft)

    def load_checkpoint(
        self, path: PathLike, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        with local_copy(path) as file:
            if file.suffix == ".safetensors":
                # Without a version, Lightning would migrate it as a checkpoint from its very first release.
                return {"state_dict": read_model(file), "pytorch-lightning_version": lightning.pytorch.__version__}
            return torch.load(file, map_location=map_location or "cpu", weights_only=True)

    def remove_checkpoint(self, path: PathLike) -> None:
        as_address(path).unlink(missing_ok=True)
