"""One model's tensors in a file that notices its own damage."""

import json
import os
import re
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import Format, PathLike, as_path
from lit_attrib.storage.tensors import Damaged, read_metadata, read_tensors, write_tensors

FORMAT = Format("lit_attrib.model", 1)
_equal_to = WeakIdKeyDictionary()


def write_model(
    path: PathLike, state: Mapping[str, Tensor], details: Mapping[str, Any] | None = None, *, base: Path | None = None
) -> None:
    """Tensors that equal those in the file `base` are left out, and taken from there on reading."""
    details = dict(details or {})
    if base is not None:
        state = unshared(state, _base(base))
        details["base"] = Path(os.path.relpath(base, Path(path).parent)).as_posix()
    text = json.dumps(details)
    write_tensors(path, state, {"format": str(FORMAT), "details": text, "crc32": _checksum(state, text)})


def unshared(state: Mapping[str, Tensor], shared: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in state.items() if not _same(value, shared.get(name))}


def read_own(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The file's own tensors and its details, checked."""
    metadata, state = read_metadata(path), read_tensors(path)
    stated, sound = metadata.get("format", ""), metadata.get("crc32") == _checksum(state, metadata.get("details", ""))
    # The checksum covers our version, so one that fails under another is a later release's, and must not be mended.
    if not sound and re.fullmatch(rf"{re.escape(FORMAT.name)}/\d+", stated):
        FORMAT.check(stated, path)
    if not sound or stated != str(FORMAT):
        raise Damaged(f"{path} fails its checksum: it is damaged. Copy or make it again.")
    return state, json.loads(metadata["details"])


def read_model(path: PathLike, *, read_only: bool = False) -> dict[str, Tensor]:
    """The whole state dict in one of our files, or in anyone's. If it is `read_only`, shared weights are not copied."""
    path = as_path(path)
    if Path(path).suffix != ".safetensors" or {"crc32", "details"}.isdisjoint(read_metadata(path)):
        state = read_tensors(path)
        if not isinstance(state, Mapping):
            raise InputError(f"{path} holds a {type(state).__name__}. Save the model's state_dict() there.")
        return dict(state.get("state_dict", state))
    state, details = read_own(path)
    shared = _base(Path(path).parent / details["base"]) if "base" in details else {}
    return {name: value if read_only else value.clone() for name, value in shared.items() if name not in state} | state


def is_intact(path: PathLike) -> bool:
    try:
        read_own(path)
    except Damaged:
        return False
    return True


def _base(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise Damaged(f"{path}, which has the weights that all models share, is missing. Run the retraining again.")
    return _read_once(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _read_once(path: Path, modified: int) -> dict[str, Tensor]:
    return read_own(path)[0]


def _same(value: Tensor, other: Tensor | None) -> bool:
    """The models of a stack share their frozen tensors, so each of those is compared only once."""
    if other is None or value.dtype != other.dtype:
        return False
    if _equal_to.get(value) is not other and torch.equal(value.cpu(), other):
        _equal_to[value] = other
    return _equal_to.get(value) is other


def _checksum(state: Mapping[str, Tensor], details: str) -> str:
    checksum = zlib.crc32(f"{FORMAT}{details}".encode())
    for name, value in sorted(state.items()):
        checksum = zlib.crc32(f"{name}{value.dtype}{tuple(value.shape)}".encode(), checksum)
        checksum = zlib.crc32(raw_bytes(value), checksum)
    return f"{checksum:08x}"


def raw_bytes(value: Tensor) -> memoryview:
    flat = value.detach().cpu().to_dense().contiguous().view(-1)
    # A tensor of one element or none counts as contiguous whatever its stride, which a view as bytes refuses.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data
