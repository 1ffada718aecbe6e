"""What redoing the diagnostics from a saved table needs, and gives."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from lit_attrib.storage.files import Format
from lit_attrib.storage.results import write_figures
from lit_attrib.storage.table import PredictionTable

FORMAT = Format("lit_attrib.report", 1)


@dataclass(frozen=True)
class Report:
    """`figures` has what a Trainer would have logged, under keys such as `calibration/ece`."""

    folder: Path
    figures: dict[str, float]
    findings: list[str]

    def __str__(self) -> str:
        return "\n".join(self.findings)

    def _save(self) -> None:
        write_figures(self.folder / "report.json", FORMAT, {"figures": self.figures, "findings": self.findings})


class SourcePictures:
    """In place of the dataset, which a table does not hold: those of its files that are still there as pictures."""

    def __init__(self, table: PredictionTable) -> None:
        self._paths = dict(zip(table.index.tolist(), table.sources or (), strict=False))

    def get(self, index: int) -> Image.Image | None:
        path = Path(self._paths.get(index, ""))
        try:
            if not path.is_file():
                return None
            with Image.open(path) as picture:
                return ImageOps.exif_transpose(picture)
        except OSError:
            return None
