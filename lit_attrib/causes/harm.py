"""Finding the samples whose labels are right and that still raise the held-out loss, by replay."""

import pandas as pd

from lit_attrib.attribution.attribute import isolated
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.replay import replayed, require_replayable
from lit_attrib.causes.edits import Edits
from lit_attrib.causes.retraining import Examiner, Experiment
from lit_attrib.exceptions import InputError
from lit_attrib.samples.edited import LabelPlace
from lit_attrib.tasks import REGRESSION_LOSSES

HARMFUL = "its label looks right, but it raises the validation loss"
_RUNS = 4  # what harms under one seed alone is of no use to the user's next fit


def require_measurable(experiment: Experiment, judge: Examiner | None) -> None:
    """Refuse now what `harm_after` would refuse only after all of curation's training."""
    if judge is None:
        raise InputError("drop_harmful needs held-out data whose loss a sample can harm. Pass validation.")
    require_replayable(experiment.retrainer, experiment.train.evaluators[0].module.device)


def harm_after(edits: Edits, experiment: Experiment, judge: Examiner, label: LabelPlace) -> pd.Series:
    """For each row of the `edits`, how far the judge's mean loss would fall without it. NaN if it is dropped."""
    loop = experiment.relabelled(edits.relabelled, edits.relabeller(experiment.dataset, label))
    # A regression's loss that is written by hand cannot be read, so the absolute error stands in for it.
    target = "margin" if judge.scoring.kind == "regression" and judge.loss_name not in REGRESSION_LOSSES else "loss"
    with isolated(0, experiment.module, loop, None):
        data = loop.source.loader, judge.source.loader
        problem = AttributionProblem(experiment.module, *data, target, loop, experiment.extract)
        labelled = int((~problem.measure.of_all(problem.queries).isnan()).sum())
        scores = replayed(problem, _RUNS, checks=0, summed=True, without=edits.dropped)[:, 0].numpy()
    frame = edits.frame
    return pd.Series(-scores[frame["index"]] / labelled, frame.index).mask(frame["action"] == "drop")


def without_harmful(frame: pd.DataFrame, harm: pd.Series, most: int) -> pd.DataFrame:
    """The edits in `frame`, which also drop the `most` harmful of the samples whose labels look right."""
    sound = (frame["action"] == "keep") & ~(frame["p_wrong"] > 0.5) & (harm > 0)
    worst = frame.index.isin(harm[sound].nlargest(most).index)
    action, reason = frame["action"].mask(worst, "drop"), frame["reason"].mask(worst, HARMFUL)
    return frame.assign(action=action, reason=reason, harm=harm)
