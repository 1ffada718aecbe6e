"""Which of a sample's labels, tokens or pixels are doubted, for a person to review."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from PIL import Image

from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.isolation import seeded
from lit_attrib.metrics.cell_noise import CellNoise
from lit_attrib.reports.worst import overlay
from lit_attrib.samples.edited import Values
from lit_attrib.samples.vocabulary import token_numbers
from lit_attrib.storage.stored import Preview

_NAMED = 3  # cells in a remark
_DOUBTFUL, _MOST_CELLS = 0.1, 10_000  # that are listed
_TILES = 48  # along the longer side of an image's overlay
_RED = "#ff2020"


@dataclass(frozen=True, eq=False)
class Suspects:
    """`noise` is about those of `samples` that the mask `judged` has. A `row` counts among those."""

    samples: LabelledSamples
    judged: np.ndarray
    noise: CellNoise

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.flatnonzero(self.judged)

    def new_label(self, row: int) -> Values:
        values = {int(cell): self.noise.suggested[row, cell].item() for cell in sorted(self.noise.doubted(row))}
        return values[0] if self.samples.kind == "regression" and self.samples.cells.shape[1] == 1 else values

    def remark(self, row: int) -> str:
        """What its doubted labels look like instead."""
        cells, kind, names = self.noise.doubted(row), self.samples.kind, self.samples.names
        labels, suggested = self.samples.cells[self._positions[row], cells], self.noise.suggested[row, cells]
        if kind == "pixels":
            label, rival = divmod(int(np.bincount(labels.astype(int) * len(names) + suggested).argmax()), len(names))
            return f"{names[rival]} for {names[label]}"
        return ", ".join(map(self._instead, cells[:_NAMED], labels, suggested))

    def _instead(self, cell: int, label: int, suggested: int) -> str:
        kind, names = self.samples.kind, self.samples.names
        if kind == "regression":
            return f"{suggested:.6g}" if len(names) == 1 else f"{names[cell]}: {suggested:.6g}"
        if kind == "multilabel":
            return names[cell] if suggested else f"not {names[cell]}"
        return f"{names[suggested].strip()} for {names[label].strip()}"

    def cells(self) -> pd.DataFrame:
        """The doubtful labels one by one, the likeliest first. Single pixels would say too little."""
        rows, cells = np.nonzero(self.noise.p_cells > (1 if self.samples.kind == "pixels" else _DOUBTFUL))
        order = np.argsort(-self.noise.p_cells[rows, cells], kind="stable")[:_MOST_CELLS]
        rows, cells, answers = rows[order], cells[order], self.samples.answers
        at, suggested = (self._positions[rows], cells), self.noise.suggested[rows, cells]
        frame = self.samples.frame(at[0]).filter(["index", "source_index"])
        if answers is not None and answers.places is not None:
            labels, suggested = self.samples.named(self.samples.cells[at]), self.samples.named(suggested)
            frame = frame.assign(position=answers.places[at], label=labels)
        else:
            frame = frame.assign(output=cells, name=self.samples.named(cells), label=self.samples.cells[at])
        return frame.assign(suggested=suggested, p_wrong=self.noise.p_cells[rows, cells])

    def previews(self, indices: Iterable[int]) -> dict[int, Preview]:
        """With the doubted pixels in red, and the doubted tokens «between marks»."""
        shown = self.samples.previews(indices)
        rows = {index: row for row, index in enumerate(self.samples.indices.numpy()[self.judged].tolist())}
        for index, preview in shown.items():
            if index in rows and self.samples.kind == "pixels" and isinstance(preview, Image.Image):
                shown[index] = self._tinted(rows[index], preview)
            elif index in rows and self.samples.kind == "tokens":
                shown[index] = self._marked(rows[index], index) or preview
        return shown

    def _tinted(self, row: int, picture: Image.Image) -> Image.Image:
        answers, position = self.samples.answers, self._positions[row]
        assert answers is not None and answers.places is not None and answers.grids is not None
        known, sides = answers.labels[position] >= 0, answers.grids[position]
        *_, y, x = np.unravel_index(answers.places[position, known], sides)
        shape = np.ceil(sides[-2:] * min(1, _TILES / sides[-2:].max())).astype(int)
        tiles = np.ravel_multi_index((y * shape[0] // sides[-2], x * shape[1] // sides[-1]), shape)
        doubt, counts = (np.bincount(tiles, own, shape.prod()) for own in (self.noise.p_cells[row, known], None))
        mask = Image.fromarray((doubt > counts / 2).reshape(shape)).resize(picture.size, Image.Resampling.NEAREST)
        return overlay(picture, np.asarray(mask).astype(int) - 1, [_RED])

    def _marked(self, row: int, index: int) -> str | None:
        answers, vocabulary, position = self.samples.answers, self.samples.vocabulary, self._positions[row]
        assert answers is not None and answers.places is not None
        known = answers.labels[position] >= 0
        places, marked = answers.places[position, known], answers.places[position, self.noise.doubted(row)]
        if vocabulary is None:
            return None
        if vocabulary.is_predicted_by(len(self.samples.names)):
            tokens = dict(zip(places.tolist(), answers.labels[position, known].tolist(), strict=True))
        else:
            with seeded(0):
                tokens = dict(enumerate(token_numbers(self.samples.dataset[index]) or ()))
        words = ((place in marked, vocabulary[number]) for place, number in tokens.items())
        return "".join(
            f"{' ' * word.startswith(' ')}«{word.strip()}»" if is_marked else word for is_marked, word in words
        ).strip()
