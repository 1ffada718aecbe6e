"""Finding the samples whose labels are right and that still raise the held-out loss, by replay."""

from dataclasses import replace

import pandas as pd

from lit_attrib.attribution.attribute import isolated
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.replay import replayed, require_replayable
from lit_attrib.capture.sources import Data
from lit_attrib.causes.edits import Edits
from lit_attrib.causes.retraining import Experiment
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.samples.edited import LabelPlace

_RUNS = 4  # what harms under one seed alone is of no use to the user's next fit
_REASON = "its label looks right, but it raises the validation loss"


class HarmSearch:
    """Drops up to `most` harmful samples. It is set up before any training, so that what cannot work fails at once."""

    def __init__(self, experiment: Experiment, validation: Data, most: int) -> None:
        self._experiment, self._validation = experiment, validation
        self._most = whole_number("drop_harmful", most, least=0)
        if self._most and validation is None:
            raise InputError("drop_harmful needs held-out data whose loss a sample can harm. Pass validation.")
        if self._most:
            require_replayable(experiment.retrainer, experiment.train.evaluators[0].module.device)

    def added_to(self, edits: Edits, label: LabelPlace) -> Edits:
        """With a column `harm`: how far the mean validation loss would fall without a sample, after the `edits`."""
        if not self._most:
            return edits
        experiment, frame = self._experiment, edits.frame
        loop = experiment.relabelled(edits.relabelled, edits.relabeller(experiment.dataset, label))
        with isolated(0, experiment.module, loop, None):
            data = loop.source.loader, self._validation
            problem = AttributionProblem(experiment.module, *data, "loss", loop, experiment.extract)
            scores = replayed(problem, _RUNS, checks=0, summed=True, without=edits.dropped)[:, 0].numpy()
        harm = pd.Series(-scores[frame["index"]] / len(problem.queries), frame.index).mask(frame["action"] == "drop")
        sound = (frame["action"] == "keep") & ~(frame["p_wrong"] > 0.5) & (harm > 0)
        worst = frame.index.isin(harm[sound].nlargest(self._most).index)
        action, reason = frame["action"].mask(worst, "drop"), frame["reason"].mask(worst, _REASON)
        return replace(edits, frame=frame.assign(action=action, reason=reason, harm=harm))
