"""A leaderboard's queries in their stored form, for a person to see what each method makes of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lit_attrib.causes.labelled import previews
from lit_attrib.datamodeling.score import LDS, query_order
from lit_attrib.datamodeling.truth import GroundTruth
from lit_attrib.samples.vocabulary import Vocabulary
from lit_attrib.storage import stored
from lit_attrib.storage.scores import Scores

_DETAILED = 16  # queries of each method, evenly spread from its worst to its best
_SIDE, _SUBSETS = 5, 200  # the most training samples on each side of such a query, and the most points in its chart


def stored_leaderboard(
    ranking: pd.DataFrame,
    results: Mapping[str, LDS],
    scores: Mapping[str, Scores],
    truth: GroundTruth,
    train_set: Any,
    query_set: Any,
    owners: Sequence[Any] = (),
) -> stored.StoredResult:
    """Tokens are shown as text if a dataset or one of `owners`, such as the datamodule, has a tokenizer."""
    vocabulary = Vocabulary.find([train_set, query_set, *owners])
    queries = {"query": truth.query_indices.numpy()}
    queries |= {f"lds:{name}": result.per_query.numpy() for name, result in results.items()}
    details = [row for name in ranking.index for row in _details(name, results[name], scores[name], truth)]
    listed = (index for row in details for index in row["helpful"] + row["harmful"])
    shown = {
        "queries": previews(query_set, (row["query"] for row in details), vocabulary),
        "train": previews(train_set, listed, vocabulary),
    }
    tables = {"methods": ranking.reset_index(), "queries": pd.DataFrame(queries), "details": pd.DataFrame(details)}
    return stored.StoredResult(stored.LDS, {"target": truth.target}, tables, shown)


def _details(name: str, result: LDS, scores: Scores, truth: GroundTruth) -> Iterator[dict[str, Any]]:
    per_query, columns = result.per_query.numpy(), query_order(scores.samples, truth.samples)
    defined = np.argsort(per_query)[: np.isfinite(per_query).sum()]
    for query in defined[np.linspace(0, len(defined) - 1, min(_DETAILED, len(defined))).round().astype(int)].tolist():
        own = scores.values[:, query if columns is None else columns[query]].double().nan_to_num().cpu().numpy()
        row = {"attributor": name, "query": int(truth.query_indices[query])}
        for side, sign in {"helpful": 1, "harmful": -1}.items():
            strongest = np.argsort(-sign * own, kind="stable")[:_SIDE]
            strongest = strongest[sign * own[strongest] > 0]
            row |= {side: strongest.tolist(), f"{side}_scores": own[strongest].tolist()}
        yield row | {axis: getattr(result, axis)[:_SUBSETS, query].tolist() for axis in ("predicted", "actual")}
