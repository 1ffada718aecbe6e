"""All that curation and an audit need to know of each task: how to doubt its labels, and how to judge a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from lit_attrib.causes.answers import Answers, Noise, Scoring, mean_over_cells, share_of, vote_weights
from lit_attrib.exceptions import InputError
from lit_attrib.metrics import cell_noise
from lit_attrib.metrics.classification import mean_overlap
from lit_attrib.metrics.gains import Measure, mean_of
from lit_attrib.metrics.label_noise import LabelNoise, Opinions
from lit_attrib.metrics.paired import overlap_terms, overlaps_of
from lit_attrib.metrics.ranks import defined_mean
from lit_attrib.metrics.regression import error_terms, mean_errors
from lit_attrib.tasks import USE_EXTRACT, Kind, Predictions, SingleLabel, in_full_precision, two_sided

MOST_POSITIONS = 8192  # of one sample that are judged; a larger image is sampled
MOST_TAGS = 256  # more classes of tokens are a language model's
_AGREED = 0.7  # and so are those of which a model gets fewer right, since the next letter has no one true answer
_LEAST = -100.0  # of a log-probability, so that a masked class leaves sums finite
_UNSEEN_VOTES = 0.1  # the weight that a vote spreads over all classes
_CLEARLY = 2.0  # the margin against a pixel's label at which it is as likely wrong as right


@dataclass(frozen=True)
class ClassScoring(Scoring):
    """Outputs are (samples, classes) log-probabilities."""

    num_classes: int = 2
    kind: Kind = "classes"
    measured = "accuracy", "worst_class", "nll"
    folds = 2

    @classmethod
    def of(cls, predictions: Predictions) -> Self:
        return cls(predictions.per_sample().outputs.shape[1])

    def read(self, predictions: Predictions) -> Answers:
        logits, labels, known = (tensor.detach().cpu() for tensor in predictions.per_sample())
        outputs = logits.log_softmax(dim=1).nan_to_num(_LEAST).clamp(min=_LEAST)
        return Answers(outputs.float().numpy(), labels.where(known, -1).numpy())

    def classes(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def vote(self, nearest: np.ndarray, labels: np.ndarray) -> np.ndarray:
        theirs = np.where(nearest < 0, -1, labels[nearest])
        votes = np.full((len(labels), self.num_classes), _UNSEEN_VOTES / self.num_classes, dtype=np.float32)
        np.add.at(votes, (np.arange(len(labels))[:, None], theirs), vote_weights(theirs >= 0))
        return np.log(votes)

    def doubt(self, opinions: Sequence[np.ndarray], answers: Answers) -> LabelNoise:
        return LabelNoise.fit(Opinions.of(opinions, answers.labels), answers.labels, self.num_classes)

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (outputs.argmax(axis=-1) == labels).astype(float)

    def loss(self, outputs: np.ndarray, labels: np.ndarray, noise: Noise | None = None) -> np.ndarray:
        """With `noise`, it is lowest for a model of the true classes, though some of `labels` are wrong."""
        if not isinstance(noise, LabelNoise):
            return -outputs[..., np.arange(len(labels)), labels].astype(float)
        return -special.logsumexp(outputs + np.log(noise.confusion.T + 1e-12, dtype=np.float32)[labels], axis=-1)

    def measures(self, runs: Sequence[Answers]) -> dict[str, Measure]:
        outputs, labels = _stacked(runs)
        right = self.right(outputs, labels)

        def worst_class(rows: np.ndarray) -> np.ndarray:
            repeats = np.bincount(rows, minlength=len(labels))
            sizes = np.bincount(labels, repeats)
            return np.array([(np.bincount(labels, own * repeats)[sizes > 0] / sizes[sizes > 0]).min() for own in right])

        return {"accuracy": mean_of(right), "worst_class": worst_class, "nll": mean_of(self.loss(outputs, labels))}


@dataclass(frozen=True)
class MultiLabelScoring(Scoring):
    """Outputs are (samples, labels) logits."""

    num_classes: int = 1
    kind: Kind = "multilabel"
    measured = "accuracy", "f1", "nll"

    def read(self, predictions: Predictions) -> Answers:
        logits, labels, known = (tensor.detach().cpu().flatten(1) for tensor in predictions.aligned)
        logits = logits.float().nan_to_num().clamp(_LEAST, -_LEAST)
        return Answers(logits.numpy(), labels.where(known, -1).to(torch.int8).numpy())

    def vote(self, nearest: np.ndarray, labels: np.ndarray) -> np.ndarray:
        theirs = np.where(nearest[..., None] < 0, -1, labels[nearest])
        usual = ((labels > 0).sum(axis=0) + 0.5) / ((labels >= 0).sum(axis=0) + 1)
        shares = (vote_weights(theirs >= 0) * theirs).sum(axis=1)
        return special.logit((shares + _UNSEEN_VOTES * usual) / (1 + _UNSEEN_VOTES))

    def doubt(self, opinions: Sequence[np.ndarray], answers: Answers) -> Noise:
        return cell_noise.of_answers(opinions, answers.labels)

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return mean_over_cells((outputs > 0) == labels, labels >= 0)

    def loss(self, outputs: np.ndarray, labels: np.ndarray, noise: Noise | None = None) -> np.ndarray:
        return mean_over_cells(_surprises(outputs * (2 * labels - 1)), labels >= 0)

    def measures(self, runs: Sequence[Answers]) -> dict[str, Measure]:
        """The F1 is that of all labels together."""
        outputs, labels = _stacked(runs)
        said, known = outputs > 0, labels >= 0
        hits, sizes = share_of(said & (labels > 0), known), share_of(said.astype(int) + labels, known)
        return {
            "accuracy": share_of(said == labels, known),
            "f1": lambda rows: 2 * hits(rows) / sizes(rows).clip(min=1e-300),
            "nll": share_of(_surprises(outputs * (2 * labels - 1)), known),
        }


@dataclass(frozen=True)
class ValueScoring(Scoring):
    """Outputs are a regression's (samples, outputs) predictions."""

    num_classes: int = 1
    kind: Kind = "regression"
    measured = "rmse", "mae", "r2"
    judged_by = "d2", "mae"

    def read(self, predictions: Predictions) -> Answers:
        outputs, labels, known = (tensor.detach().cpu().flatten(1) for tensor in predictions.aligned)
        return Answers(outputs.double().nan_to_num(0, 0, 0).numpy(), labels.double().where(known, torch.nan).numpy())

    def known(self, labels: np.ndarray) -> np.ndarray:
        return ~np.isnan(labels)

    def doubt(self, opinions: Sequence[np.ndarray], answers: Answers) -> Noise:
        return cell_noise.of_values(np.mean(opinions, axis=0), answers.labels)

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each sample's part in D², the share of the absolute error that is explained. It is below 0 if the sample is
        further off than a guess of the mean usually is. R² would favour a model that has learnt the wrong targets.
        """
        spread = defined_mean(abs(labels - defined_mean(labels)))
        return mean_over_cells(1 - abs(outputs - labels) / np.where(spread > 0, spread, 1), self.known(labels))

    def loss(self, outputs: np.ndarray, labels: np.ndarray, noise: Noise | None = None) -> np.ndarray:
        return mean_over_cells(abs(outputs - labels), self.known(labels))

    def measures(self, runs: Sequence[Answers]) -> dict[str, Measure]:
        terms = np.stack([error_terms(run.outputs, run.labels) for run in runs])

        def measure(name: str) -> Measure:
            return lambda rows: np.array([mean_errors(sums)[name] for sums in terms[:, rows].sum(axis=1)])

        return {name: measure(name) for name in self.measured}


@dataclass(frozen=True)
class TokenScoring(Scoring):
    """Outputs are (samples, labelled positions, 2): the margin, and the true logit's lead over the next largest."""

    num_classes: int = 2
    kind: Kind = "tokens"
    measured: ClassVar[tuple[str, ...]] = "accuracy", "nll"

    def read(self, predictions: Predictions) -> Answers:
        grid = np.array([predictions.grid], dtype=np.int64)
        return Answers.join(
            [self._of_sample(*own)._replace(grids=grid) for own in zip(*predictions.aligned, strict=True)]
        )

    def _of_sample(self, logits: Tensor, labels: Tensor, known: Tensor) -> Answers:
        """Without its unlabelled positions, since their number depends on the batch that it was padded to."""
        places = known.cpu().nonzero()[:, 0].numpy()
        if len(places) > MOST_POSITIONS:
            places = np.sort(np.random.default_rng(0).choice(places, MOST_POSITIONS, replace=False))
        rows = torch.from_numpy(places).to(logits.device)
        logits, labels = two_sided(in_full_precision(logits.detach()[rows])), labels.to(logits.device)[rows, None]
        own, others = logits.gather(1, labels), logits.scatter_(1, labels, -torch.inf)
        best, rivals = others.max(dim=1, keepdim=True)
        outputs = own - torch.cat([others.logsumexp(dim=1, keepdim=True), best], dim=1)
        columns = (
            outputs.float().nan_to_num(_LEAST).clamp(_LEAST, -_LEAST),
            labels[:, 0].int(),
            rivals[:, 0].int(),
            rows.int(),
        )
        return Answers(*(column.cpu().numpy()[None] for column in columns))

    def doubt(self, opinions: Sequence[np.ndarray], answers: Answers) -> Noise:
        """A tag goes wrong by itself. A text has no wrong tokens, but may as a whole be unlike the others."""
        assert answers.rivals is not None
        margins, known = [opinion[..., 0] for opinion in opinions], answers.labels >= 0
        agreed = self.right(opinions[0], answers.labels).mean() > _AGREED
        if self.num_classes <= MOST_TAGS and agreed:
            return cell_noise.of_tags(margins, answers.labels, answers.rivals)
        surprises = np.where(known, _surprises(np.mean(margins, axis=0)), 0)
        usual = surprises[known].mean()
        # A short text strays further by chance.
        heights = (mean_over_cells(surprises, known) - usual) * np.sqrt(known.sum(axis=1))
        return cell_noise.of_wholes(heights, special.expit(surprises - 2 * usual) * known, answers.rivals)

    def right(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return mean_over_cells(outputs[..., 1] > 0, labels >= 0)

    def loss(self, outputs: np.ndarray, labels: np.ndarray, noise: Noise | None = None) -> np.ndarray:
        return mean_over_cells(_surprises(outputs[..., 0]), labels >= 0)

    def measures(self, runs: Sequence[Answers]) -> dict[str, Measure]:
        outputs, labels = _stacked(runs)
        figures = {"accuracy": outputs[..., 1] > 0, "nll": _surprises(outputs[..., 0])}
        return {name: share_of(values, labels >= 0) for name, values in figures.items()}


@dataclass(frozen=True)
class PixelScoring(TokenScoring):
    kind: Kind = "pixels"
    binary: bool = False
    ignored_classes: tuple[int, ...] = ()  # which a model can say, but which are never a label
    measured = "accuracy", "nll", "iou", "dice"

    def doubt(self, opinions: Sequence[np.ndarray], answers: Answers) -> Noise:
        """Every mask has doubtful edges. A wrong one has more doubt than is usual for its classes."""
        assert answers.rivals is not None
        known, labels = answers.labels >= 0, answers.labels.clip(min=0)
        p_cells = special.expit(-np.mean(opinions, axis=0)[..., 0] - _CLEARLY) * known
        usual = np.bincount(labels[known], p_cells[known]) / np.bincount(labels[known]).clip(min=1)
        return cell_noise.of_wholes(mean_over_cells(p_cells - usual[labels], known), p_cells, answers.rivals)

    def measures(self, runs: Sequence[Answers]) -> dict[str, Measure]:
        labels = runs[0].labels
        known, terms = labels >= 0, []
        for run in runs:
            assert run.rivals is not None
            said = np.where(run.outputs[..., 1] > 0, labels, run.rivals)[known]
            terms.append(overlap_terms(labels[known], said, np.ones(len(said)), known.nonzero()[0], self.num_classes))

        def measure(name: str) -> Measure:
            def of(rows: np.ndarray) -> np.ndarray:
                sums = np.stack([own @ np.bincount(rows, minlength=len(labels)) for own in terms], axis=1)
                return mean_overlap(overlaps_of(sums)[name], binary=self.binary, ignored_classes=self.ignored_classes)

            return of

        return super().measures(runs) | {name: measure(name) for name in ("iou", "dice")}


MEASURES = tuple(
    dict.fromkeys(
        name for one in (ClassScoring, MultiLabelScoring, ValueScoring, PixelScoring) for name in one.measured
    )
)


def scoring_for(predictions: Predictions) -> Scoring:
    kind, (_, positions, columns) = predictions.kind, predictions.aligned.outputs.shape
    if kind == "classes":
        return ClassScoring.of(predictions)
    if kind == "tokens":
        return TokenScoring(max(columns, 2))
    if kind == "pixels":
        ignored = tuple(one for one in [predictions.ignored_class] if one is not None and one < columns)
        return PixelScoring(
            max(columns, 2), binary=predictions.task == SingleLabel(binary=True), ignored_classes=ignored
        )
    if predictions.grid:
        raise InputError(
            f"Maps of values, and several masks for each image, cannot be judged label by label. {USE_EXTRACT}"
        )
    return (ValueScoring if kind == "regression" else MultiLabelScoring)(positions * columns)


def _stacked(runs: Sequence[Answers]) -> tuple[np.ndarray, np.ndarray]:
    return np.stack([run.outputs for run in runs]), runs[0].labels


def _surprises(margins: np.ndarray) -> np.ndarray:
    """Minus the log-probability of the label."""
    return np.logaddexp(0, -margins)
