"""A run's settings as the columns by which a logger compares runs, such as TensorBoard's HParams."""

from collections.abc import Mapping
from typing import Any

from lit_attrib.stages.config import flat_settings

_LEFT_OUT = ("format", "logger", "output_dir", "callbacks", "batch_size", "num_queries")  # the last two are under data
# Settings that mean nothing unless one of these stages ran.
_USED_BY = {
    "retrain": {"estimate", "retrain", "lds", "audit"},
    "attributor": {"attribute", "blame"},
    "lds": {"attribute", "lds"},
}
# These take a number or else a word or a list, and a column with both hides the runs that have a number.
_NUMBER_OR_WORD = ("devices", "stack", "precision", "threads", "workers_per_gpu", "n_corr", "corr_level")


def hparams(settings: Mapping[str, Any]) -> dict[str, Any]:
    stages = set(settings["stages"])
    unused = [key for key, users in _USED_BY.items() if not stages & users]
    if stages == {"explain"}:  # which brings its own
        unused += ["model", "data", "trainer"]
    columns = {} if "attributor" in unused else {"attributors": ", ".join(settings["attributor"])}
    for key, value in flat_settings({k: v for k, v in settings.items() if k not in (*_LEFT_OUT, *unused)}).items():
        if key in ("model._target_", "data._target_"):
            # TensorBoard shows the first five columns that differ, capitals first, and cuts long values short.
            columns[key.partition(".")[0].title()] = str(value).rpartition(".")[2]
        elif value is not None and key != f"attributor.{value}.method":
            columns[key] = str(value) if key.rpartition(".")[2] in _NUMBER_OR_WORD else value
    return columns
