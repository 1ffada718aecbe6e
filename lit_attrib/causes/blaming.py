"""Which training samples are behind a model's mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.attribution.attribute import Attributor, is_divisible, isolated, resolve, solve
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.losses import PerSample
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.causes.edits import Edits, edits_frame, found_in
from lit_attrib.causes.errors import Error, errors_in, wanted_cell
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.proof import prove
from lit_attrib.causes.scoring import scoring_for
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.reports.blame import show_blame
from lit_attrib.reports.writer import ReportWriter, saved
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.edited import DatasetIdentity
from lit_attrib.storage.files import PathLike, as_path
from lit_attrib.storage.scores import Scores, load_scores
from lit_attrib.storage.stored import BLAME, Preview, StoredResult

_SCORES = "blame_scores.safetensors"
_PREVIEWS = 100  # of the most blamed, besides those that are listed for a mistake


class _Origin(NamedTuple):
    """What a blame was worked out from, which is not stored with it."""

    problem: AttributionProblem
    train: LabelledSamples
    errors: list[Error]


@dataclass(eq=False)
class Blame:
    """Indices are positions in the datasets, and a negative score lowers the margin of the true class.

    A query's mistake is all its wrong tokens or pixels, or its one worst label or target. The margin is theirs.

    Attributes:
        errors: A row for each mistake, worst first: query, label, prediction, confidence, margin, source.
        samples: For each, the training samples that pushed "towards" the mistake and "back": query, pushed, rank,
            index, label, score, source.
        ranking: All training samples by their score summed over the mistakes, the most blamed first.
        scores: (train, errors)
        proof: What `prove` last returned, which is saved with the rest.
    """

    errors: pd.DataFrame
    samples: pd.DataFrame = field(repr=False)
    ranking: pd.DataFrame = field(repr=False)
    scores: Scores = field(repr=False)
    _previews: dict[str, dict[int, Preview]] = field(repr=False)
    _origin: _Origin | None = field(default=None, repr=False)
    proof: pd.DataFrame | None = field(default=None, repr=False)

    def prove(self, *, remove: int | None = None, runs: int = 5) -> pd.DataFrame:
        """Retrain on all data, without the blamed samples, and without as many random ones of the same classes.

        Args:
            remove: So many from the top of `ranking`. By default those that `samples` lists as pushing towards.
            runs: How many seeds to train each way.

        Returns:
            Rows "nothing", "blamed" and "random": how many samples were `removed`; the errors' mean `margin`; its
            `change` from "nothing" under the same seeds, within `low` and `high`; how many errors `flipped`, being
            right in most runs; and the `accuracy` on all queries.
        """
        problem, train, errors = self._live()
        self.proof = prove(problem, train, self._blamed(remove), errors, whole_number("runs", runs, least=2))
        return self.proof

    def edits(self, *, remove: int | None = None) -> Edits:
        """Edits that drop the samples that `prove` would remove. These queries chose them, so `verify` needs others."""
        problem, train, _ = self._live()
        blamed, size = np.isin(train.indices, self._blamed(remove)), len(train.indices)
        order = np.searchsorted(train.indices.numpy(), self.ranking["index"])
        frame = edits_frame(
            train,
            order[np.argsort(~blamed[order], kind="stable")],
            np.full(size, -1),
            action=np.where(blamed, "drop", "keep"),
            p_wrong=np.full(size, np.nan),
            reason=np.where(blamed, "it pushes towards a mistake", "it is not among the most blamed"),
        )
        identity, found = DatasetIdentity.of_samples(problem.train), found_in(train, frame, maker="blame")
        return Edits(frame, identity, problem.queries.identities, found)

    def save(self, dirpath: PathLike, logger: Any = None) -> Path:
        """Write the tables and the picture rows into a new folder, and to `logger` if there is one."""
        return saved(self._show, dirpath, logger)

    @classmethod
    def load(cls, dirpath: PathLike) -> Self:
        """From the folder that `save` wrote. Without its model and data, it can neither prove nor make edits."""
        stored = StoredResult.read(BLAME, dirpath)
        errors, samples, ranking, proof = map(stored.tables.get, ("errors", "samples", "ranking", "proof"))
        scores, proof = load_scores(as_path(dirpath) / _SCORES), None if proof is None else proof.set_index("without")
        return cls(errors, samples, ranking, scores, stored.previews, None, proof)

    def _blamed(self, remove: int | None) -> np.ndarray:
        if remove is None:
            return self.samples.loc[self.samples["pushed"] == "towards", "index"].unique()
        return self.ranking["index"].to_numpy()[: whole_number("remove", remove, least=1)]

    def _live(self) -> _Origin:
        if self._origin is None:
            raise InputError("A blame that was loaded has neither its model nor its data. Call blame again.")
        return self._origin

    def _show(self, writer: ReportWriter) -> None:
        tables = {"errors": self.errors, "samples": self.samples, "ranking": self.ranking}
        tables |= {} if self.proof is None else {"proof": self.proof.reset_index()}
        stored = StoredResult(BLAME, {"method": self.scores.details.get("method")}, tables, self._previews)
        stored.write(writer.folder)
        self.scores.save(writer.folder / _SCORES)
        show_blame(writer, stored)


def blame(
    trained_module: LightningModule,
    train_data: Data,
    queries: Data,
    loop: SubsetRetrainLoop | None = None,
    *,
    attributor: Attributor | PathLike = "auto",
    cell: Sequence[int | str] | None = None,
    num_errors: int = 8,
    top: int = 10,
    extract: Extract | None = None,
    parameters: str | Sequence[str] | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    loss: PerSample | None = None,
    **options: Any,
) -> Blame:
    """For the worst mistakes on `queries`, the training samples that pushed towards them and those that pushed back.

    `cell` is (true class, predicted class), by number or name, to look only at that cell of the confusion matrix.
    For one label of a multi-label model it is ("joy", "not joy") or ("not joy", "joy").
    `num_errors` is the most mistakes to explain, and `top` the most samples to list on each side of one. All else
    is as in `attribute`; `prove` needs `loop`.
    """
    method = resolve(attributor, options)
    num_errors, top = whole_number("num_errors", num_errors, least=1), whole_number("top", top, least=1)
    with isolated(seed, trained_module, loop, device):
        problem = AttributionProblem(
            trained_module, train_data, queries, "margin", loop, extract, parameters, seed, device, loss
        )
        owners = [problem.train.dataset, problem.queries.dataset, train_data, trained_module]
        scoring = scoring_for(problem.first_predictions)
        asked = LabelledSamples.of(scoring, scoring.read_all(problem.query_batches()), problem.queries, owners)
        only = wanted_cell(cell, asked.kind, asked.names)
        errors = errors_in(problem.query_batches(), asked.names, only)[:num_errors]
        if not errors:
            raise InputError(
                f"The model makes no mistake{'' if cell is None else f' in the cell {tuple(cell)}'} on these "
                f"{len(problem.queries)} queries. Give more queries{'' if cell is None else ', or another cell'}."
            )
        train = LabelledSamples.of(scoring, scoring.read_all(problem.train_batches()), problem.train, owners)
        worst = torch.tensor([error.position for error in errors])
        if scoring.kind != "classes":
            problem = problem.focused({int(asked.indices[error.position]): error.cells for error in errors})
        scores = _scores_of(worst, problem, method, options)

    columns = ("label", "prediction", "confidence", "margin")
    found = asked.frame(worst, **{name: [getattr(error, name) for error in errors] for name in columns})
    found, values = found.rename(columns={"index": "query"}), scores.values[train.indices].double()
    sides = [
        _side(train, int(query), column, top, sign)
        for query, column in zip(found["query"], values.T, strict=True)
        for sign in (-1, 1)
    ]
    totals, order = values.sum(dim=1).sort(stable=True)
    samples, ranking = pd.concat(sides, ignore_index=True), train.frame(order, score=totals)
    wanted = [*samples.sort_values("rank", kind="stable")["index"], *ranking["index"][:_PREVIEWS]]
    shown = {"queries": asked.previews(found["query"]), "train": train.previews(wanted)}
    return Blame(found, samples, ranking, scores, shown, _Origin(problem, train, errors))


def _scores_of(queries: Tensor, problem: AttributionProblem, method: Attributor, options: dict[str, Any]) -> Scores:
    if is_divisible(method):
        return solve(problem.about(queries), method, options)
    whole = solve(problem, method, options)
    return whole.with_values(whole.values, queries)


def _side(train: LabelledSamples, query: int, scores: Tensor, top: int, sign: int) -> pd.DataFrame:
    strongest = (sign * scores).argsort(descending=True, stable=True)[:top]
    strongest = strongest[sign * scores[strongest] > 0]
    place = {"query": query, "pushed": "back" if sign > 0 else "towards", "rank": np.arange(1, len(strongest) + 1)}
    return pd.concat([pd.DataFrame(place), train.frame(strongest, score=scores[strongest])], axis=1)
