"""Baselines that take no gradient: a training sample counts by how much it resembles the query.

If each sample has one class, it helps the queries of its own class and harms the others.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.features import FeatureTap
from lit_attrib.exceptions import InputError
from lit_attrib.samples.batches import input_of, leaves
from lit_attrib.samples.samples import Samples
from lit_attrib.tasks import Predictions, SingleLabel

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual k1 and b


def similarity(problem: AttributionProblem) -> Tensor:
    """The cosine between what the model's last layer sees of the sample and of the query."""
    tap = FeatureTap()

    def features(samples: Samples, predict: Callable[[slice], Predictions]) -> Tensor:
        found = []
        for batch in samples.batches():
            with tap.attached(problem.module):
                predictions = predict(batch.rows)
            # A lone sample is run beside a copy of itself.
            seen = tap.read(predictions.logits.expand(batch.size, *predictions.logits.shape[1:]), batch.content)
            if seen is None:
                raise InputError("No layer of the module has features with a row for each sample. Use grad_dot.")
            found.append(seen[batch.lead :])
        return F.normalize(torch.cat(found), dim=1)

    train, queries = torch.arange(len(problem.train)), torch.arange(len(problem.queries))
    of_train = features(problem.train, lambda rows: problem.train_predictions(train[rows]))
    of_queries = features(problem.queries, lambda rows: problem.about(queries[rows]).query_predictions())
    return _signed(problem, of_train @ of_queries.T)


def bm25(problem: AttributionProblem) -> Tensor:
    """The BM25 score of the sample's words, or of its tokens, for the query's (Robertson and Zaragoza 2009)."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(analyzer=_terms, dtype=np.float64)
    counts = counter.fit_transform(problem.train.raw())
    having, lengths = counts.getnnz(axis=0), np.asarray(counts.sum(axis=1))[:, 0]
    rarity = np.log1p((len(lengths) - having + 0.5) / (having + 0.5))
    slack = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths / lengths.mean())
    counts.data *= rarity[counts.indices] * (_SATURATION + 1) / (counts.data + slack.repeat(counts.getnnz(axis=1)))
    return _signed(problem, torch.from_numpy((counts @ counter.transform(problem.queries.raw()).T).toarray()))


def _terms(sample: Any) -> list[Any]:
    is_encoded = isinstance(sample, Mapping) and "input_ids" in sample
    given = sample["input_ids"] if is_encoded else input_of(sample)
    if isinstance(given, str):
        texts = [leaf for leaf in leaves(sample) if isinstance(leaf, str)]  # such as a premise and its hypothesis
        return re.findall(r"\w+", " ".join(texts).casefold())
    tokens = np.asarray(given)
    if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
        raise InputError("bm25 needs samples that hold a text or a row of token numbers. Use similarity.")
    return (
        tokens[np.asarray(sample["attention_mask"]) > 0] if is_encoded and "attention_mask" in sample else tokens
    ).tolist()


def _signed(problem: AttributionProblem, resemblance: Tensor) -> Tensor:
    first = problem.about(torch.arange(1)).query_predictions()
    if not isinstance(first.task, SingleLabel) or first.aligned.outputs.shape[1] != 1:
        return resemblance
    train, queries = (one.per_sample() for one in (problem.train_predictions(), problem.query_predictions()))
    signs = (2 * (train.labels[:, None] == queries.labels) - 1) * train.mask[:, None]
    return resemblance * signs.cpu()
