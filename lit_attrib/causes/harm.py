"""Finding the samples whose labels are right and that still raise the held-out loss, by replay."""

import numpy as np
import pandas as pd
from lightning.pytorch import LightningModule

from lit_attrib.attribution.attribute import isolated
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.replay import replayed, require_replayable
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.retrain.loop import SubsetRetrainLoop

_RUNS = 4  # what harms under one seed alone is of no use to the user's next fit
_REASON = "its label looks right, but it raises the validation loss"


class HarmSearch:
    """Drops up to `most` harmful samples. It is set up before any training, so that what cannot work fails at once."""

    def __init__(self, loop: SubsetRetrainLoop, validation: Data, most: int, extract: Extract | None) -> None:
        self._validation, self._extract = validation, extract
        self._most = whole_number("drop_harmful", most, least=0)
        if self._most:
            if validation is None:
                raise InputError("drop_harmful needs held-out data whose loss a sample can harm. Pass validation.")
            require_replayable(loop.retrainer, loop.local_devices.computing_in(loop.retrainer.setup.dtype).slots()[0])

    def __bool__(self) -> bool:
        return self._most > 0

    def added_to(self, frame: pd.DataFrame, module: LightningModule, relabelled: SubsetRetrainLoop) -> pd.DataFrame:
        """With `harm`: how far the mean validation loss would fall without a sample, once the other edits are made."""
        dropped = frame["action"] == "drop"
        with isolated(0, module, relabelled, None):
            given = module, relabelled.source.loader, self._validation, "loss", relabelled, self._extract
            problem = AttributionProblem(*given)
            scores = replayed(problem, _RUNS, checks=0, summed=True, without=frame["index"][dropped].to_numpy())
        harm = pd.Series(-scores[:, 0].numpy()[frame["index"]] / len(problem.queries), frame.index).mask(dropped)
        sound = (frame["action"] == "keep") & ~(frame["p_wrong"] > 0.5) & (harm > 0)
        worst = frame.index.isin(harm[sound].nlargest(self._most).index)
        action, reason = np.where(worst, "drop", frame["action"]), np.where(worst, _REASON, frame["reason"])
        return frame.assign(action=action, reason=reason, harm=harm)
