"""The stored form of a result such as a curation or a blame: one JSON file that holds all it takes to draw it.

Nothing here needs torch, and pandas is imported late, so that the viewer can read these files at once.
"""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import Format, PathLike, as_address, atomic_write

if TYPE_CHECKING:
    import pandas as pd

CURATION = Format("lit_attrib.curation", 1)
GAIN = Format("lit_attrib.gain", 1)
BLAME = Format("lit_attrib.blame", 1)
AUDIT = Format("lit_attrib.audit", 1)
WORST = Format("lit_attrib.worst", 1)
LDS = Format("lit_attrib.lds", 1)
PREVIEWS = Format("lit_attrib.previews", 1)
FINDINGS = Format("lit_attrib.findings", 1)

Preview = Image.Image | str  # a sample's thumbnail, or the start of its text
MOST_PREVIEWS = 1000  # of one set of samples
PASS_PREVIEWS = 500  # of a pass, by default
THUMBNAIL, LETTERS = 96, 2000  # the most pixels a side of a preview, and the most letters
_TINY = 48  # pixels a side, up to which JPEG saves little and its flaws show


@dataclass(frozen=True, eq=False)
class StoredResult:
    """What a result keeps on disk, in the file that `file_of` names.

    Attributes:
        figures: Plain values, with None for an undefined one.
        previews: By the set of samples, such as "train", and then by the index in its dataset.
    """

    kind: Format
    figures: dict[str, Any] = field(default_factory=dict)
    tables: "dict[str, pd.DataFrame]" = field(default_factory=dict, repr=False)
    previews: dict[str, dict[int, Preview]] = field(default_factory=dict, repr=False)

    def write(self, folder: Path) -> None:
        content = {
            "format": str(self.kind),
            "figures": self.figures,
            "tables": {name: _columns(frame) for name, frame in self.tables.items()},
            "previews": {
                name: {index: _encoded(preview, lossy=self.kind in (PREVIEWS, LDS)) for index, preview in own.items()}
                for name, own in self.previews.items()
            },
        }
        with atomic_write(file_of(self.kind, folder)) as draft:
            draft.write_text(json.dumps(content, allow_nan=False), encoding="ascii")

    @classmethod
    def read(cls, kind: Format, path: PathLike) -> Self:
        """From the file, or from its folder."""
        path = file_of(kind, as_address(path)) if as_address(path).is_dir() else path
        content = read_json(path, kind)
        try:
            tables = {name: _frame(columns) for name, columns in content["tables"].items()}
            previews = {
                name: {int(index): _decoded(entry) for index, entry in own.items()}
                for name, own in content["previews"].items()
            }
            return cls(kind, content["figures"], tables, previews)
        except (LookupError, TypeError, ValueError, AttributeError, OSError) as error:
            raise InputError(f"{path} is not whole ({one_line(error)}). Save it again.") from error


def file_of(kind: Format, folder: Path) -> Path:
    return folder / f"{kind.name.rpartition('.')[2]}.json"


def read_json(path: PathLike, kind: Format) -> dict[str, Any]:
    try:
        content = json.loads(as_address(path).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a {kind.name} file ({one_line(error)}). Check the path.") from error
    kind.check(content.get("format") if isinstance(content, dict) else None, path)
    return content


def data_uri(picture: Image.Image, *, lossy: bool = False) -> str:
    kind = "jpeg" if lossy and max(picture.size) > _TINY and picture.mode in ("RGB", "L") else "png"
    picture.save(content := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def small_uri(content: bytes) -> str:
    """A preview of the picture whose file has this content."""
    picture = _opened(content)
    picture.thumbnail((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)
    return data_uri(picture, lossy=True)


def _opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=["PNG", "JPEG"]).copy()


def _columns(frame: "pd.DataFrame") -> dict[str, list[Any]]:
    """JSON has neither NaN nor infinity, so those are null."""
    defined = frame.notna() & ~frame.isin([np.inf, -np.inf])
    return {str(name): frame[name].astype(object).where(defined[name], None).tolist() for name in frame}


def _frame(columns: Mapping[str, list[Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame({name: [np.nan if one is None else one for one in own] for name, own in columns.items()})


def _encoded(preview: Preview, *, lossy: bool) -> dict[str, str]:
    return {"text": preview} if isinstance(preview, str) else {"picture": data_uri(preview, lossy=lossy)}


def _decoded(entry: Mapping[str, str]) -> Preview:
    if "text" in entry:
        return str(entry["text"])
    return _opened(base64.b64decode(entry["picture"].partition(",")[2]))
