"""Tensor files, read without unpickling anything but tensors."""

import pickle
import zipfile
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, load_file, save_file
from torch import Tensor

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import PathLike, as_path, atomic_write

SUFFIXES = (".safetensors", ".npy", ".pt", ".pth", ".ckpt", ".mmap")
_DAMAGE = (SafetensorError, OSError, ValueError, TypeError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile)


class Damaged(InputError):
    """A file is missing, cut short or altered."""


def as_tensor(values: Any) -> Tensor:
    """A CPU tensor from a tensor, an array or a list of rows, without losing precision."""
    if isinstance(values, Tensor):
        return values.detach().cpu()
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        return torch.stack([as_tensor(row) for row in values])
    array = np.asarray(values)
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["W"] if array.flags.forc else ["C", "W"]))


def write_tensors(path: PathLike, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    # safetensors refuses tied and non-contiguous tensors.
    users = Counter(value.untyped_storage().data_ptr() for value in tensors.values())
    apart = {
        name: value.detach().to("cpu", copy=users[value.untyped_storage().data_ptr()] > 1).contiguous()
        for name, value in tensors.items()
    }
    with atomic_write(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            save_file(apart, draft, metadata)
        except SafetensorError as error:  # which is how it reports a full disk
            raise OSError(f"{path} cannot be written: {error}") from error
        draft.chmod(mode)  # save_file leaves it readable by its owner alone


def read_tensors(path: PathLike, *, mapped: bool = False) -> Any:
    """The tensor, or collection of tensors, in a .safetensors, .npy or .pt file.

    `mapped` tensors are read as they are used, and so change with the file.
    """
    path = as_path(path)
    suffix = path.suffix.lower()
    if not path.is_file():
        raise Damaged(f"There is no file {path}. Check the path.")
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is of no known type. Save it as one of {', '.join(SUFFIXES)}.")
    try:
        if suffix == ".safetensors":
            return load_file(path) if mapped else load(path.read_bytes())
        if suffix in (".npy", ".mmap"):  # TRAK's .mmap is a .npy
            return as_tensor(np.load(path, mmap_mode="c" if mapped else None, allow_pickle=False))
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped and zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise Damaged(
            f"{path} is damaged or holds objects other than tensors, which are never unpickled. "
            "Save plain tensors with torch.save, or an array with numpy.save. In a Lightning checkpoint they are "
            "usually hyper-parameters: leave those out with save_hyperparameters(ignore=[...])."
        ) from error
    except _DAMAGE as error:
        raise _unreadable(path, error) from error


def read_metadata(path: PathLike) -> dict[str, str]:
    """The metadata of a .safetensors file. Only the header is read, and it is checked against the file's length."""
    try:
        with safe_open(as_path(path), framework="pt") as file:
            return file.metadata() or {}
    except _DAMAGE as error:
        raise _unreadable(path, error) from error


def _unreadable(path: PathLike, error: Exception) -> Damaged:
    return Damaged(f"{path} cannot be read ({one_line(error)}). If it was cut short, copy or make it again.")
