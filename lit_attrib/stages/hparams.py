"""A run's settings as the columns of TensorBoard's HParams."""

from collections.abc import Mapping
from typing import Any

from lit_attrib.stages.config import flat_settings

_PLUMBING = ("logger", "output_dir", "callbacks")
# Settings that mean nothing unless one of these stages ran.
_USED_BY = {"retrain": {"retrain", "lds"}, "attributor": {"attribute"}, "lds": {"attribute", "lds"}}
# These take a number or a word, and a column with both hides the runs that have a number.
_NUMBER_OR_WORD = ("devices", "stack", "precision", "threads", "workers_per_gpu")


def hparams(settings: Mapping[str, Any]) -> dict[str, Any]:
    stages = set(settings["stages"])
    used = {
        key: value for key, value in settings.items() if key not in _PLUMBING and stages & _USED_BY.get(key, stages)
    }
    flat = {key: value for key, value in flat_settings(used).items() if value is not None}
    return {key: str(value) if key.rpartition(".")[2] in _NUMBER_OR_WORD else value for key, value in flat.items()}
