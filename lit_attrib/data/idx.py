"""The IDX format, in which MNIST is published."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from lit_attrib.exceptions import InputError, one_line

_REMEDY = "Delete it, so that it is downloaded again, or copy it anew."


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    """The unsigned bytes in an IDX file, plain or gzipped."""
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):  # not by its name: browsers unpack downloads and keep the .gz
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise InputError(f"{path} is truncated or damaged ({one_line(error)}). {_REMEDY}") from error
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != bytes([0, 0, 8, dimensions]):
        raise InputError(f"{path} is truncated, or no IDX file of bytes in {dimensions} dimensions. {_REMEDY}")
    shape = np.frombuffer(content, ">u4", count=dimensions, offset=4).tolist()
    if len(content) - header != math.prod(shape):
        raise InputError(
            f"{path} is truncated or damaged: its header promises {math.prod(shape):,} values and it holds "
            f"{len(content) - header:,}. {_REMEDY}"
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
