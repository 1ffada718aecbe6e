"""Where scalars, tables, figures and findings go."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from lit_attrib.exceptions import one_line
from lit_attrib.reports.boards import AnyLogger, Board, MLflow, Rows, WeightsAndBiases
from lit_attrib.reports.card import FINDINGS, Card
from lit_attrib.reports.tensorboard import TensorBoard
from lit_attrib.storage import stored
from lit_attrib.storage.files import PathLike, atomic_write
from lit_attrib.storage.folders import OwnFolder
from lit_attrib.storage.results import new_folder, write_figures
from lit_attrib.storage.text import write_csv
from lit_attrib.viewer.page import write_report

_MOST_ROWS = 100  # of a table on a board; its file has them all
# By the name of a logger's class, which both of Lightning's namespaces have.
_BOARDS: dict[str, Callable[[Any], Board]] = {
    "TensorBoardLogger": lambda logger: TensorBoard(logger.experiment),
    "WandbLogger": WeightsAndBiases,
    "MLFlowLogger": MLflow,
}
# Writers come and go with each pass and stage, and all that share a logger share its card.
_CARDS: WeakKeyDictionary[Any, Card] = WeakKeyDictionary()


class ReportWriter:
    """Puts figures and tables in `folder`, and sends each of `loggers` as much as it can show.

    A name `a/b` becomes the file `a_b`, and the tag `tag("a/b")`.

    Args:
        heading: Under which stands what this writer says.
        card: What others have said for the same findings.md.
        findings_in: The folder of that file, if it is not `folder`.
    """

    def __init__(
        self,
        loggers: Sequence[Any],
        folder: Path,
        *,
        tag: Callable[[str], str] = str,
        step: int = 0,
        heading: str = "",
        card: Card | None = None,
        findings_in: Path | None = None,
    ) -> None:
        self._boards = dict(_board_of(logger) for logger in loggers if logger is not None)  # each with its card
        self.folder, self._tag, self._step = folder, tag, step
        self.heading, self.card, self._findings = heading, card or Card(), (findings_in or folder) / FINDINGS
        self.said: list[str] = []
        self._has_news = False

    @property
    def tensorboards(self) -> list[TensorBoard]:
        """For what only TensorBoard can show."""
        return [board for board in self._boards if isinstance(board, TensorBoard)]

    def add_board(self, board: Board) -> None:
        self._boards[board] = Card()

    def say(self, subject: str, *sentences: str) -> None:
        """Add plain sentences to the findings, in place of any earlier ones about `subject`. `flush` shows them."""
        self.said += sentences
        self._has_news = True
        for card in (self.card, *self._boards.values()):
            card.put(self._tag(subject), self.heading, sentences)

    def scalars(self, values: Mapping[str, float], step: int = 0) -> None:
        tagged = {self._tag(name): value for name, value in values.items()}
        self._send(lambda board: board.scalars(tagged, step))

    def figure(self, name: str, figure: Figure) -> None:
        canvas = FigureCanvasAgg(figure)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box; the tables have the full name
            canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())[..., :3]
        with atomic_write(self._file(name, "png")) as draft:
            Image.fromarray(pixels).save(draft, compress_level=3)
        self._send(lambda board: board.picture(self._tag(name), pixels, self._step))

    def table(self, name: str, header: Sequence[str], rows: Rows, *, as_file: bool = True) -> None:
        if as_file:
            write_csv(self._file(name, "csv"), header, rows)
        self._send(lambda board: board.table(self._tag(name), header, rows[:_MOST_ROWS], self._step))

    def hyperparameters(self, settings: Mapping[str, Any], results: Mapping[str, float]) -> None:
        """Also logs `results` as scalars."""
        plain = {key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()}
        if results:
            self.scalars(results)
        self._send(lambda board: board.settings(plain))

    def charts(self, *subjects: str) -> None:
        for board in self.tensorboards:
            board.charts(subjects)

    def histogram(self, name: str, values: np.ndarray) -> None:
        for board in self.tensorboards:
            board.histogram(self._tag(name), values, self._step)

    def flush(self, *, report: bool = True) -> None:
        """Store and show the findings, if anything was said since the last call.

        With `report`, report.html is written too, from all results that lie beside the findings by now.
        """
        if self._has_news:
            self._has_news = False
            with atomic_write(self._findings) as draft:
                draft.write_bytes(self.card.document().encode())
            findings = {"findings": self.card.findings()}
            write_figures(stored.file_of(stored.FINDINGS, self._findings.parent), stored.FINDINGS, findings)
            if report:
                write_report(self._findings.parent)
            for board, card in self._boards.items():
                with _outliving_the_logger():
                    if card.sections():
                        board.findings(card, self._step)
        for board in self.tensorboards:
            board.flush()

    def _send(self, send: Callable[[Board], None]) -> None:
        for board in self._boards:
            with _outliving_the_logger():
                send(board)

    def _file(self, name: str, suffix: str) -> Path:
        return self.folder / f"{name.replace('/', '_')}.{suffix}"


def _board_of(logger: Any) -> tuple[Board, Card]:
    for base in type(logger).__mro__:
        if base.__name__ in _BOARDS:
            return _BOARDS[base.__name__](logger), _CARDS.setdefault(logger, Card())
    return AnyLogger(logger), Card()


@contextmanager
def _outliving_the_logger() -> Iterator[None]:
    """A service that is down must not cost the files, or the other loggers' share."""
    try:
        yield
    except Exception as error:
        warnings.warn(
            f"A logger did not take some results, which are still in the files. {one_line(error)}", stacklevel=1
        )


def saved(show: Callable[[ReportWriter], None], dirpath: PathLike, logger: Any) -> Path:
    """A new folder with what `show` puts on a writer. It goes to `logger` too, if there is one."""
    folder = OwnFolder(new_folder(dirpath))
    with folder.draft() as draft:
        writer = ReportWriter([logger], draft)
        show(writer)
        writer.flush()
    return folder.path
