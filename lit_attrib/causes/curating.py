"""From a loop to edits of its training data.

The data is split into folds a few times. Each round trains a model without each fold, edited by one policy and by what
the earlier rounds found, and runs it on that fold. That one set of models does two jobs. Its outputs are one more
opinion on each label, and a better one for having learnt fewer wrong labels. And its accuracy on the held-out labels,
which are never edited, says whether the policy helps.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import overrides
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.causes.answers import Noise
from lit_attrib.causes.duplicates import duplicates_frame, units
from lit_attrib.causes.edits import POLICIES, Edits, doubted_frame
from lit_attrib.causes.harm import HARMFUL, harm_after, require_measurable, without_harmful
from lit_attrib.causes.labelled import LabelledSamples
from lit_attrib.causes.retraining import Examiner, Experiment, without
from lit_attrib.causes.suspects import Suspects
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.cell_noise import CellNoise
from lit_attrib.metrics.gains import Change, mean_of, paired_change
from lit_attrib.metrics.label_noise import LabelNoise
from lit_attrib.metrics.neighbours import Neighbours, neighbours
from lit_attrib.options import one_of, whole_number
from lit_attrib.reports.curation import MOST_PAIRS, suspects_of
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.edited import DatasetIdentity, LabelPlace, NewLabel, Relabel, relabeller, value_setter
from lit_attrib.storage.stored import CURATION, Preview, StoredResult

_FEWEST = 20  # labelled samples
_VOTERS = 20
# A held-out label has had some say in the edits of the other folds, which flatters every policy by about this much.
_LEAST_GAIN = 0.002
_SURELY_WRONG = 0.9
_RESAMPLES = 200


def curate(
    loop: SubsetRetrainLoop,
    validation: Data = None,
    *,
    policy: Literal["auto", "keep", "drop", "relabel", "drop_doubtful"] = "auto",
    splits: int = 3,
    drop_harmful: int = 0,
    held_out: Data = None,
    label: LabelPlace = None,
    extract: Extract | None = None,
) -> Edits:
    """Find the wrong labels and the duplicates in the training data of `loop`, and choose what to do about the labels.

    It trains up to 8 x `splits` models, each on half of the data. Other tasks than one class for each sample take up to
    12 x `splits`, on two thirds. The models are kept in the loop's folder, so a second call trains nothing.

    Args:
        validation: The rows on which to choose the policy, in place of held-out training rows. A datamodule gives
            its validation data.
        policy: "auto" takes the mildest one that does as well as any, and "keep" if none helps.
        splits: How often the data is split. More give a better ranking.
        drop_harmful: Also drop up to so many samples whose labels look right, and that raise the loss on `validation`.
        held_out: Data to search for copies of training samples, and for nothing else. By default the loop's own
            validation and test data.
        label: Where a sample's label is, as in `Edits.apply`.
        extract: A function (module, batch, step_output) -> (logits, labels), for when they cannot be told.
    """
    one_of("policy", policy, ("auto", *POLICIES))
    splits, drop_harmful = whole_number("splits", splits, least=2), whole_number("drop_harmful", drop_harmful, least=0)
    experiment = Experiment(loop, extract)
    judge = None if validation is None else experiment.validation(validation)
    if drop_harmful:
        require_measurable(experiment, judge)
    sets, found = _survey(experiment, {"train": experiment.train} | _held_out(experiment, judge, held_out))
    train = sets["train"]
    if judge is not None and (sets["validation"].labels >= 0).sum() < 2:
        raise InputError("The validation data has fewer than two labelled samples. Pass labelled data, or none.")
    rounds = _Rounds(experiment, train, found, splits, judge)
    notes = [] if found is not None else ["The model's features could not be read, so no duplicates were sought."]
    try:
        rounds.allow_relabelling(label)
    except InputError as error:
        if policy == "relabel" or label is not None:
            raise
        notes.append(f"Relabelling was not tried. {error}")
    for name in POLICIES:
        rounds.run(name)
    chosen = rounds.choice() if policy == "auto" else policy
    frame = doubted_frame(train, rounds.judged, rounds.noise, chosen)
    if drop_harmful and judge is not None:
        frame = without_harmful(frame, harm_after(Edits(frame), experiment, judge, label), drop_harmful)
        harmful = (frame["reason"] == HARMFUL).sum()
        notes.append(f"Samples that are dropped for raising the validation loss, though they look right: {harmful:,}.")

    tables = {"trials": rounds.trials()} | ({} if found is None else {"duplicates": duplicates_frame(sets, found)})
    figures = {"maker": "curate", "policy": chosen, "chosen": policy == "auto", "notes": notes}
    shown = _previews(sets, frame, tables.get("duplicates"))
    if isinstance(rounds.noise, CellNoise):
        suspects = Suspects(train, rounds.judged, rounds.noise)
        tables["cells"] = suspects.cells()
        shown["train"] |= suspects.previews(suspects_of(frame)["index"])
    stored = StoredResult(CURATION, figures, tables, shown)
    edits = Edits(frame, DatasetIdentity.of_samples(experiment.train.samples), _found=stored)
    return edits if judge is None else replace(edits, chosen_on=judge.samples.identities)


def _previews(
    sets: dict[str, LabelledSamples], frame: pd.DataFrame, duplicates: pd.DataFrame | None
) -> dict[str, dict[int, Preview]]:
    wanted: dict[str, list[int]] = {name: [] for name in sets}
    for pair in () if duplicates is None else duplicates.head(MOST_PAIRS).to_dict("records"):
        wanted[pair["set"]].append(pair["index"])
        wanted["train"].append(pair["original"])
    wanted["train"] += suspects_of(frame)["index"].tolist()
    return {name: sets[name].previews(indices) for name, indices in wanted.items() if indices}


def _held_out(experiment: Experiment, judge: Examiner | None, given: Data) -> dict[str, Examiner]:
    found = {} if judge is None else {"validation": judge}
    if given is not None:
        return found | {"held_out": experiment.held_out(given)}
    own, datamodule = experiment.retrainer.setup.engine.val_loader, experiment.loop.source.datamodule
    sources: dict[str, Any] = {"validation": own} if judge is None and isinstance(own, DataLoader) else {}
    sources |= {"test": None} if overrides(datamodule or experiment.module, "test_dataloader") else {}
    for name, data in sources.items():
        try:
            examiner = experiment.held_out(data)
        except Exception:  # nobody asked for these, and they may be streams or have no labels
            continue
        if name != "test" or examiner.source.stage == "test":
            found[name] = examiner
    return found


def _survey(
    experiment: Experiment, examiners: dict[str, Examiner]
) -> tuple[dict[str, LabelledSamples], Neighbours | None]:
    surveyed = {name: examiner.survey() for name, examiner in examiners.items()}
    sets = {name: experiment.labelled(examiners[name], answers) for name, (answers, _) in surveyed.items()}
    features = [own for _, own in surveyed.values() if own is not None]
    if len(features) < len(sets) or len({own.shape[1] for own in features}) > 1:
        return sets, None
    return sets, neighbours(torch.cat(features), _VOTERS, among=len(features[0]), seed=experiment.seed)


class _Rounds:
    """Trains the models of one policy after another, and keeps what they say.

    Attributes:
        judged: Which of the training samples have a label.
        noise: What the rounds so far make of those labels.
    """

    noise: Noise

    def __init__(
        self,
        experiment: Experiment,
        train: LabelledSamples,
        found: Neighbours | None,
        splits: int,
        judge: Examiner | None,
    ) -> None:
        self._experiment, self._judge, self._scoring = experiment, judge, experiment.train.scoring
        self._train = train
        self._relabel: Relabel | None = None
        labels = train.labels.numpy()
        self.judged = labels >= 0
        self._indices, self._labels = train.indices.numpy()[self.judged], train.cells[self.judged]
        if len(self._labels) < _FEWEST or (train.kind == "classes" and len(set(self._labels.tolist())) < 2):
            raise InputError(f"Curation needs at least {_FEWEST} labelled samples, of at least two classes.")
        size = len(labels)
        vote = None if found is None else self._scoring.vote(found.nearest[:size].numpy(), train.cells)
        self._opinions = [] if vote is None else [vote[self.judged]]
        groups = getattr(experiment.retrainer.design, "groups", None)
        groups = None if groups is None else groups[np.unique(experiment.rows, return_index=True)[1]]
        unit = units(np.arange(size) if found is None else found.original[:size].numpy(), groups)
        rng = np.random.default_rng(experiment.seed)
        self._held = [fold for _ in range(splits) for fold in _folds(unit, labels, self._scoring.folds, rng)]
        self._outputs: dict[str, np.ndarray] = {}  # by policy: (runs, judging rows, classes)
        self._truth = self._labels  # of those rows
        self._counts: dict[str, dict[str, int]] = {}
        if judge is not None and judge.samples.overlap(experiment.train.samples.identities).all():
            raise InputError("The validation data is training data. Leave it out, and curate holds rows out by itself.")

    def allow_relabelling(self, label: LabelPlace) -> None:
        """Try it on one sample, so that what cannot work fails before any training."""
        dataset, first, kind = self._experiment.dataset, self._labels[0], self._train.kind
        relabel: Relabel | None
        other: NewLabel
        if kind == "classes":
            known = dict(zip(self._indices.tolist(), self._labels.tolist(), strict=True))
            classes = set(known.values())
            relabel, other = relabeller(dataset, known, classes, label), min(classes - {int(first)})
        else:
            cell = int(self._scoring.known(first).argmax())
            relabel = None if kind in ("tokens", "pixels") else value_setter(dataset, label)
            other = {cell: 1 - int(first[cell])} if kind == "multilabel" else {cell: float(first[cell]) + 0.5}
            other = other[0] if kind == "regression" and len(first) == 1 else other
        self._experiment.relabelled({int(self._indices[0]): other}, relabel)
        self._relabel = relabel

    def run(self, name: str) -> None:
        experiment, title = self._experiment, f"Policy {name}"
        if POLICIES[name].relabels and self._relabel is None:
            return
        actions = POLICIES[name].actions(self.noise) if self._outputs else np.full(len(self._labels), "keep")
        changed, loop = actions == "relabel", experiment.loop
        if changed.any():
            labels = zip(self._indices[changed].tolist(), self._new_labels(changed), strict=True)
            loop = experiment.relabelled(dict(labels), self._relabel)
        kept = without(experiment.rows, self._indices[actions == "drop"])
        indices = experiment.train.samples.indices.numpy()
        bank = experiment.train_on(loop, [without(kept, indices[held]) for held in self._held], title)
        seen = self._train.answers
        assert seen is not None
        outputs = np.zeros((len(self._held) // self._scoring.folds, *seen.outputs.shape), seen.outputs.dtype)
        for number, own in enumerate(experiment.train.answers(bank, title, list(map(np.flatnonzero, self._held)))):
            # The longest sequence may be in another fold.
            cells = self._held[number], slice(own.outputs.shape[1])
            outputs[number // self._scoring.folds][cells] = own.outputs
            if seen.rivals is not None:
                seen.rivals[cells] = own.rivals
        self._outputs[name] = outputs[:, self.judged]
        self._opinions.append(self._outputs[name].mean(axis=0))
        self._counts[name] = {"dropped": int((actions == "drop").sum()), "relabelled": int(changed.sum())}
        self.noise = self._scoring.doubt(self._opinions, seen.picked(self.judged))
        if self._judge is not None:
            answers = self._judge.answers(bank, title)
            known = self._scoring.classes(answers[0].labels) >= 0
            self._outputs[name] = np.stack([own.outputs[known] for own in answers])
            self._truth = answers[0].labels[known]

    def _new_labels(self, changed: np.ndarray) -> list[NewLabel]:
        if isinstance(self.noise, LabelNoise):
            return self.noise.suggested[changed].tolist()
        return list(map(Suspects(self._train, self.judged, self.noise).new_label, np.flatnonzero(changed).tolist()))

    def choice(self) -> str:
        """The mildest policy that is about as accurate as the best, if that is clearly better than changing nothing.

        Failing that, the mildest that edits hardly any sound sample, costs no accuracy and clearly lowers the NLL.
        """
        gains = {name: self._change("accuracy", name, "keep") for name in self._outputs}
        if better := [name for name, gain in gains.items() if gain.mean > max(2 * gain.error, _LEAST_GAIN)]:
            best = max(better, key=lambda name: gains[name].mean)
            return next(name for name in better if (lead := self._change("accuracy", best, name)).mean <= lead.error)
        for name, gain in gains.items():
            edited = self.noise.p_wrong[POLICIES[name].actions(self.noise) != "keep"]
            harmless = len(edited) and edited.mean() > _SURELY_WRONG and gain.mean >= -gain.error
            if harmless and (loss := self._change("nll", name, "keep")).mean < -2 * loss.error:
                return name
        return "keep"

    def trials(self) -> pd.DataFrame:
        rows, (right, loss) = [], self._scoring.judged_by
        for name, counts in self._counts.items():
            gain = self._change("accuracy", name, "keep")
            figures = {right: self._values("accuracy", name).mean(), "gain": gain.mean}
            figures |= dict(zip(("low", "high"), gain.interval, strict=True))
            rows.append({"policy": name, **counts, **figures, loss: self._values("nll", name).mean()})
        return pd.DataFrame(rows)

    def _change(self, measure: str, policy: str, base: str) -> Change:
        differences = self._values(measure, policy) - self._values(measure, base)
        return paired_change(mean_of(differences), len(self._truth), resamples=_RESAMPLES)

    def _values(self, measure: str, policy: str) -> np.ndarray:
        if measure == "accuracy":
            return self._scoring.right(self._outputs[policy], self._truth)
        noise = self.noise if self._judge is None else None  # the user's validation labels are taken as they are
        return self._scoring.loss(self._outputs[policy], self._truth, noise).astype(float)


def _folds(unit: np.ndarray, labels: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Masks of the units, dealt out class by class, so that each fold has its share of a rare class."""
    _, firsts = np.unique(unit, return_index=True)
    if len(firsts) < count:
        raise InputError(f"The samples make fewer than {count} groups, too few to hold any out. Give the loop others.")
    order = np.lexsort((rng.random(len(firsts)), labels[firsts]))
    return [np.isin(unit, unit[firsts[order[fold::count]]]) for fold in range(count)]
