"""Where scalars, tables and figures go."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from lit_attrib.storage.files import atomic_write
from lit_attrib.storage.text import write_csv

_MOST_ROWS = 100  # of a table in TensorBoard; its file has them all


class Board:
    """Writes to those of `loggers` that are TensorBoard's, and puts figures and tables in `folder` as well.

    A name `a/b` becomes the file `a_b`, and the tag `tag("a/b")`.
    """

    def __init__(self, loggers: Sequence[Any], folder: Path, *, tag: Callable[[str], str] = str, step: int = 0) -> None:
        kinds = [(logger, [base.__name__ for base in type(logger).__mro__]) for logger in loggers]
        self._writers = [logger.experiment for logger, names in kinds if "TensorBoardLogger" in names]
        self.folder, self._tag, self._step = folder, tag, step

    def scalars(self, values: Mapping[str, float], step: int = 0) -> None:
        for writer in self._writers:
            for name, value in values.items():
                writer.add_scalar(self._tag(name), value, step)

    def histogram(self, name: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        for writer in self._writers if len(values) else ():
            writer.add_histogram(self._tag(name), values, self._step, bins=40)

    def figure(self, name: str, figure: Figure) -> None:
        canvas = FigureCanvasAgg(figure)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box; the tables have the full name
            canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())[..., :3]
        with atomic_write(self._file(name, "png")) as draft:
            Image.fromarray(pixels).save(draft, compress_level=3)
        for writer in self._writers:
            writer.add_image(self._tag(name), pixels, self._step, dataformats="HWC")

    def table(self, name: str, header: Sequence[str], rows: Sequence[Sequence[Any]], *, as_file: bool = True) -> None:
        if as_file:
            write_csv(self._file(name, "csv"), header, rows)
        lines = [list(map(_cell, header)), ["---"] * len(header), *(map(_cell, row) for row in rows[:_MOST_ROWS])]
        markdown = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        for writer in self._writers:
            writer.add_text(self._tag(name), markdown, self._step)

    def hyperparameters(self, settings: Mapping[str, Any], results: Mapping[str, float]) -> None:
        """Also logs `results` as scalars."""
        plain = {key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()}
        for writer in self._writers:
            writer.add_hparams(plain, dict(results), run_name=".", global_step=0)

    def flush(self) -> None:
        for writer in self._writers:
            writer.flush()

    def _file(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name.replace('/', '_')}.{suffix}"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "n/a" if np.isnan(value) else f"{value:.3f}"
    # As numeric entities, no character of a user's can become Markdown or HTML.
    return re.sub(r"[^A-Za-z0-9 ]", lambda match: f"&#{ord(match[0])};", str(value))
