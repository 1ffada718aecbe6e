"""Where scalars, tables and figures go."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from lit_attrib.compat import add_summary
from lit_attrib.reports import card
from lit_attrib.reports.layout import layout
from lit_attrib.storage.files import PathLike, atomic_write
from lit_attrib.storage.results import new_folder
from lit_attrib.storage.text import write_csv

_MOST_ROWS = 100  # of a table in TensorBoard; its file has them all
# Writers come and go with each pass and stage, and all that share a writer share its card and its layout.
_CARDS: WeakKeyDictionary[Any, card.Card] = WeakKeyDictionary()
_CHARTED: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


class ReportWriter:
    """Writes to those of `loggers` that are TensorBoard's, and puts figures and tables in `folder` as well.

    A name `a/b` becomes the file `a_b`, and the tag `tag("a/b")`. On the summary card, what this writer says
    stands under `heading`.
    """

    def __init__(
        self, loggers: Sequence[Any], folder: Path, *, tag: Callable[[str], str] = str, step: int = 0, heading: str = ""
    ) -> None:
        kinds = [(logger, [base.__name__ for base in type(logger).__mro__]) for logger in loggers]
        self._writers = [logger.experiment for logger, names in kinds if "TensorBoardLogger" in names]
        self.folder, self._tag, self._step = folder, tag, step
        self.heading = heading
        self.said: list[str] = []

    def say(self, subject: str, *sentences: str) -> None:
        """Put plain sentences on the summary card, in place of any earlier ones about `subject`."""
        self.said += sentences
        for writer in self._writers:
            summary = _CARDS.setdefault(writer, card.Card())
            before = summary.sections()
            summary.put(self._tag(subject), self.heading, sentences)
            if summary.sections() != before:
                # Always at step 0, where TensorBoard lets the new card replace the old one.
                writer.add_text(card.TAG, summary.markdown(), 0)
                writer.add_image(card.TAG, np.asarray(summary.picture()), 0, dataformats="HWC")

    def charts(self, *subjects: str) -> None:
        """Add these subjects' charts to the Custom Scalars tab."""
        for writer in self._writers:
            charted = _CHARTED.setdefault(writer, set())
            if not charted.issuperset(subjects):
                charted.update(subjects)
                writer.add_custom_scalars(layout(charted))

    def scalars(self, values: Mapping[str, float], step: int = 0) -> None:
        for writer in self._writers:
            for name, value in values.items():
                writer.add_scalar(self._tag(name), value, step)

    def histogram(self, name: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        for writer in self._writers if len(values) else ():
            for step in (self._step, self._step + 1):  # the Distributions tab draws nothing for a single step
                writer.add_histogram(self._tag(name), values, step, bins=40)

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
        from torch.utils.tensorboard.summary import hparams  # late, since behavioural runs need no torch

        self.scalars(results)
        plain = {key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()}
        # The first summary lists the columns, and TensorBoard would hold all runs to the list of any one of them.
        # Given none, it shows every run's settings and scalars.
        _, start, end = hparams(plain, {})
        for writer in self._writers:
            for summary in (start, end):
                add_summary(writer, summary)

    def flush(self) -> None:
        for writer in self._writers:
            writer.flush()

    def _file(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name.replace('/', '_')}.{suffix}"


def saved(show: Callable[[ReportWriter], None], dirpath: PathLike, logger: Any) -> Path:
    """A new folder with what `show` puts on a writer. It goes to `logger` too, if that is TensorBoard's."""
    writer = ReportWriter([logger], new_folder(dirpath))
    show(writer)
    writer.flush()
    return writer.folder


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "n/a" if np.isnan(value) else f"{value:.3f}"
    return card.as_text(str(value))
