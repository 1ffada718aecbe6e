"""A .safetensors file of one matrix that is never in memory whole, which that library cannot write."""

import json
from collections.abc import Callable, Iterable

from torch import Tensor

from lit_attrib.storage.files import PathLike, atomic_write

_FLOAT = 4  # bytes
_HEADER = 2**14  # bytes set aside, because the metadata is known only at the end


def write_columns(
    path: PathLike,
    name: str,
    shape: tuple[int, int],
    blocks: Iterable[Tensor],
    metadata: Callable[[], dict[str, str]],
    extra: int,
) -> None:
    """Write the float32 tensor `name` from `blocks` of consecutive columns. `metadata` may be `extra` bytes longer."""
    header = _HEADER + extra + -extra % 8
    (rows, columns), start = shape, 0
    with atomic_write(path) as draft, draft.open("wb") as file:
        for block in blocks:
            for number, row in enumerate(block.float().contiguous().numpy()):
                file.seek(8 + header + _FLOAT * (number * columns + start))
                file.write(row.astype("<f4", copy=False))
            start += block.shape[1]
        tensor = {"dtype": "F32", "shape": shape, "data_offsets": [0, _FLOAT * rows * columns]}
        file.seek(0)
        file.write(
            header.to_bytes(8, "little") + json.dumps({name: tensor, "__metadata__": metadata()}).encode().ljust(header)
        )
