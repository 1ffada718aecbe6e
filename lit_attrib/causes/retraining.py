"""Training a loop's recipe on edited data and running the models: what curation, its check and blame's proof share."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from lit_attrib import compat
from lit_attrib.capture.evaluator import Evaluator
from lit_attrib.capture.features import INPUTS, FeatureTap
from lit_attrib.capture.hooks import overrides
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, Source, query_source, validation_loaders, with_hooks_of
from lit_attrib.causes.answers import Answers, Scoring
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.scoring import scoring_for
from lit_attrib.datamodeling.outputs import each_model, in_larger_batches
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seeded
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.edited import EditedDataset, NewLabel, Relabel
from lit_attrib.samples.samples import Samples
from lit_attrib.storage.bank import Fit, ModelBank

_PROBES = 64


def without(rows: np.ndarray, gone: Sequence[int] | np.ndarray) -> np.ndarray:
    return rows[~np.isin(rows, gone)]


def of_same_classes(train: LabelledSamples, chosen: np.ndarray, rng: np.random.Generator, *, pool: Any) -> np.ndarray:
    """As many random indices of each class as `chosen` has, class by class, from the samples in the mask `pool`."""
    indices, labels, drawn = train.indices.numpy(), train.labels.numpy(), [chosen[:0]]
    for label, count in zip(*np.unique(labels[np.isin(indices, chosen)], return_counts=True), strict=True):
        others = indices[pool & (labels == label)]
        if len(others) < count:
            which = f" of the class {train.names[label]!r}" if train.kind == "classes" else ""
            raise InputError(
                f"{count} samples{which} are blamed, which leaves only {len(others)} to compare them with. Lower top "
                "or remove."
            )
        drawn.append(rng.choice(others, count, replace=False))
    return np.concatenate(drawn)


class Examiner:
    """Runs models on the samples of one source, on each of the loop's own devices."""

    def __init__(self, source: Source, samples: Samples, evaluators: list[Evaluator]) -> None:
        self.source, self.samples, self.evaluators = source, samples, evaluators
        first = evaluators[0].joined_predictions(samples.select(slice(samples.batch_size)))
        self.scoring, self.loss_name = scoring_for(first), first.loss_name

    def answers(self, bank: ModelBank, title: str, each: Sequence[np.ndarray] | None = None) -> list[Answers]:
        """Of each model, on all samples or on those at its own positions in `each`."""
        samples = in_larger_batches(bank, self.evaluators[0], self.samples)
        readers = [partial(_answers, bank, evaluator, self.scoring, samples, each) for evaluator in self.evaluators]
        answers = [own for _, own in each_model(bank, readers, title)]
        if len(answers) < len(bank):
            raise InputError(f"Some models in {bank.path} are damaged. Remove that folder, and they are trained again.")
        return answers

    @torch.no_grad()
    def survey(self) -> tuple[Answers, torch.Tensor | None]:
        """An untrained model's answers, and what its last layer sees of each sample, if that can be read."""
        evaluator, tap, answers, features = self.evaluators[0], FeatureTap(), [], []
        evaluator.load(evaluator.trained_state, "a new module")
        with seeded(0):
            for number, batch in enumerate(self.samples.batches()):
                with tap.attached(evaluator.module):
                    predictions = evaluator.predict_whole(batch, number)
                # Unless the tap needs the inputs, a cached step has no reason to read them.
                seen = tap.read(predictions.logits, batch.content if tap.source in (None, INPUTS) else None)
                features.append(None if seen is None else seen[batch.lead :])
                answers.append(self.scoring.read(predictions).picked(slice(batch.lead, None)))
        return Answers.join(answers), None if any(own is None for own in features) else torch.cat(features)  # type: ignore[arg-type]


def _answers(
    bank: ModelBank,
    evaluator: Evaluator,
    scoring: Scoring,
    samples: Samples,
    each: Sequence[np.ndarray] | None,
    fit: Fit,
) -> Answers:
    evaluator.load(bank.state_dict(*fit), f"{fit} in {bank.path}")
    return scoring.read_all(evaluator.predictions(samples if each is None else samples.select(each[fit.subset])))


def _require_fitting(new: NewLabel, scoring: Scoring) -> None:
    if scoring.kind in ("tokens", "pixels"):
        raise InputError("Tokens and masks cannot be relabelled. Drop their samples, or mend them in the dataset.")
    if scoring.kind == "classes" and not (isinstance(new, int) and new < scoring.num_classes):
        raise InputError(f"The new label {new} is none of the classes 0 to {scoring.num_classes - 1}.")
    if scoring.kind == "multilabel" and not (isinstance(new, Mapping) and set(new.values()) <= {0, 1}):
        raise InputError(f"The new label {new} is no multi-label model's. Name labels with 0 or 1, as in 3=1 7=0.")


def _holds(scored: np.ndarray, new: NewLabel) -> bool:
    values = new if isinstance(new, Mapping) else {0: new}
    return max(values) < scored.size and np.allclose(np.ravel(scored)[list(values)], list(values.values()), 1e-5, 1e-9)


class Experiment:
    """One loop's training data, from which models are trained with some samples dropped or relabelled."""

    def __init__(self, loop: SubsetRetrainLoop, extract: Extract | None) -> None:
        if not isinstance(loop, SubsetRetrainLoop):
            raise InputError(f"This retrains your model, so it needs a SubsetRetrainLoop, not a {type(loop).__name__}.")
        self.loop, self.retrainer = loop, loop.retrainer
        self.rows, self.seed = self.retrainer.data.sampling.rows, self.retrainer.design.seed
        self.extract = extract or getattr(self.retrainer.job.reloader, "extract", None)
        with seeded(self.seed):
            self.module = self.retrainer.setup.engine.make_module()
        source, samples = loop.source, self.retrainer.data.samples
        self.train = Examiner(source, samples, [one.for_training_data(source, samples) for one in self._on(source)])
        self.dataset = samples.dataset

    def held_out(self, data: Data) -> Examiner:
        return self._examiner(query_source(self.loop.source.datamodule if data is None else data, self.module))

    def validation(self, data: Data) -> Examiner:
        """A datamodule gives its validation data here, so that its test data is left to judge the edits."""
        source = query_source(data, self.module)
        if source.stage == "test" and overrides(source.datamodule, "val_dataloader"):
            loader = validation_loaders(source.datamodule, self.retrainer.setup.engine.make_module)
            return self.held_out(loader[0] if isinstance(loader, list | tuple) and len(loader) == 1 else loader)
        return self._examiner(source)

    def labelled(self, examiner: Examiner, answers: Answers) -> LabelledSamples:
        owners = [self.dataset, self.loop.source.datamodule, self.module]
        return LabelledSamples.of(examiner.scoring, answers, examiner.samples, owners)

    def relabelled(self, labels: Mapping[int, NewLabel], relabel: Relabel | None) -> SubsetRetrainLoop:
        """The loop on data with these new labels. It is refused unless the training step is seen to score them."""
        if not labels:
            return self.loop
        if self.retrainer.setup.engine.make_loader is not None:
            raise InputError(
                "make_loader builds its loaders from the unedited dataset, so no new label would be trained on. Only "
                "drop samples, or build a second loop on edits.apply(dataset)."
            )
        scoring = self.train.scoring
        for new in labels.values():
            _require_fitting(new, scoring)
        loader: DataLoader[Any] = copy.copy(self.loop.source.loader)
        compat.with_dataset(loader, EditedDataset(self.dataset, range(len(self.dataset)), labels, relabel))
        probes = Samples.of(loader).alone(torch.tensor(sorted(labels))).spread(_PROBES)
        probes = probes.alone(probes.indices)  # or a cache would be set up for all of them
        with seeded(0):
            scored = scoring.read_all(self.train.evaluators[0].predictions(probes)).labels
        if not all(_holds(own, labels[index]) for own, index in zip(scored, probes.indices.tolist(), strict=True)):
            raise InputError(
                "The step does not score the new labels, so it takes its labels from elsewhere in a sample. Pass "
                "label=: their position, key or attribute, or a function (sample, new label) -> relabelled sample."
            )
        return self.loop.on_data(loader)

    def train_on(self, loop: SubsetRetrainLoop, subsets: Sequence[np.ndarray], title: str) -> ModelBank:
        data = self.retrainer.data
        smallest, least = min(map(len, subsets)), data.sampling.batch_size if data.sampling.drop_last else 1
        if not smallest or data.epoch_length(smallest) < least:
            raise InputError(
                f"A model would have {smallest} samples to train on, which is less than one batch. Use more data, "
                "fewer edits or smaller batches."
            )
        return loop.retrainer.train_on(subsets, title)

    def _examiner(self, source: Source) -> Examiner:
        source = with_hooks_of(source, self.loop.source.datamodule)
        return Examiner(source, Samples.of(source.loader).distinct(), self._on(source))

    def _on(self, source: Source) -> list[Evaluator]:
        places = self.loop.local_devices.computing_in(self.retrainer.setup.dtype).gpus() or [torch.device("cpu")]
        evaluators = [Evaluator(self.module, source, self.extract, place) for place in places]
        for evaluator in evaluators:
            evaluator.freeze(self.retrainer.setup.engine.frozen)
        return evaluators
