"""Where a run's scalars and figures go."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave

from lit_attrib.storage.files import atomic_write


class Board:
    """Writes to those of `loggers` that are TensorBoard's, and puts each figure in `folder` as well."""

    def __init__(self, loggers: Sequence[Any], folder: Path) -> None:
        kinds = [(logger, [base.__name__ for base in type(logger).__mro__]) for logger in loggers]
        self._writers = [logger.experiment for logger, names in kinds if "TensorBoardLogger" in names]
        self._folder = folder

    def scalars(self, values: Mapping[str, float], step: int = 0) -> None:
        for writer in self._writers:
            for tag, value in values.items():
                writer.add_scalar(tag, value, step)

    def histogram(self, tag: str, values: np.ndarray) -> None:
        values = values[np.isfinite(values)]
        for writer in self._writers if len(values) else ():
            writer.add_histogram(tag, values, 0, bins=40)

    def figure(self, tag: str, figure: Figure, step: int = 0) -> None:
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())[..., :3]
        with atomic_write(self._folder / f"{tag.replace('/', '_')}.png") as draft:
            imsave(draft, pixels)
        for writer in self._writers:
            writer.add_image(tag, pixels, step, dataformats="HWC")

    def hyperparameters(self, settings: Mapping[str, Any], results: Mapping[str, float]) -> None:
        """Also logs `results` as scalars."""
        plain = {key: value if isinstance(value, int | float | str) else str(value) for key, value in settings.items()}
        for writer in self._writers:
            writer.add_hparams(plain, dict(results), run_name=".", global_step=0)

    def flush(self) -> None:
        for writer in self._writers:
            writer.flush()
