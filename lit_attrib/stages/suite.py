"""The behavioural suite that a config describes."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor

from lit_attrib import behavior
from lit_attrib.behavior.files import write_suite
from lit_attrib.behavior.generation import freeze
from lit_attrib.behavior.user_code import in_own_stream
from lit_attrib.capture.sources import query_source
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import seeded
from lit_attrib.options import whole_number
from lit_attrib.samples.batches import input_of
from lit_attrib.stages.config import build, unknown
from lit_attrib.stages.splits import SPLIT_SEED

_KEYS = ("suite", "samples", "tests", "model")
_MODEL_KEYS = ("prepare", "class_names", "outputs", "batch_size")


def model_options(section: Any) -> dict[str, Any]:
    options = build((section or {}).get("model") or {}, "behavior.model")
    for key in options:
        if key not in _MODEL_KEYS:
            raise unknown("config key", f"behavior.model.{key}", _MODEL_KEYS)
    return options


def callback_of(name: str, node: Any, section: Any, suite: Callable[[], behavior.Suite]) -> Any:
    """One of the config's callbacks. A BehaviorMonitor that names no suite gets the run's, with its model's options."""
    if isinstance(node, dict) and node.get("_target_") == "lit_attrib.BehaviorMonitor" and "suite" not in node:
        return build(((section or {}).get("model") or {}) | node, f"callbacks.{name}", suite=suite())
    return build(node, f"callbacks.{name}")


def suite_of(section: Any, data: Any, output_dir: Path, seed: int) -> behavior.Suite:
    """The one that `behavior.suite` names, or else `behavior.tests` on the held-out data, frozen into the run."""
    for key in section or ():
        if key not in _KEYS:
            raise unknown("config key", f"behavior.{key}", _KEYS)
    if section and section.get("suite"):
        return behavior.Suite.of(section["suite"])
    if not section or not section.get("tests") or data is None:
        raise InputError("There is no suite to run. Set ++behavior.suite=FOLDER, or behavior.tests and a datamodule.")
    folder = output_dir / "behavior" / "suite"
    inputs = _held_out_inputs(data, whole_number("behavior.samples", section.get("samples"), least=1))
    frozen = [_frozen(name, entry, inputs, seed) for name, entry in section["tests"].items() if entry is not None]
    files = {name: content for _, own in frozen for name, content in own.items()}
    write_suite(folder, seed, {"config.py": [test for test, _ in frozen]}, files)
    return behavior.Suite(folder)


def _held_out_inputs(data: Any, count: int) -> list[Any]:
    with seeded(SPLIT_SEED):
        dataset: Any = query_source(data, data).loader.dataset
        if not hasattr(dataset, "__len__"):
            return [input_of(sample) for sample in islice(dataset, count)]
        # Evenly spread, since data may be sorted by class.
        count = min(count, len(dataset))
        return [input_of(dataset[place * len(dataset) // count]) for place in range(count)]


def _frozen(name: str, entry: Any, inputs: list[Tensor], seed: int) -> tuple[dict[str, Any], dict[str, bytes]]:
    key = f"behavior.tests.{name}"
    if not isinstance(entry, dict) or "_target_" not in (entry.get("change") or ()) or not re.fullmatch(r"\w+", name):
        raise InputError(f"{key} needs a name of letters, digits and _, and a change with a _target_.")
    change = build(entry["change"], f"{key}.change", _partial_=True)
    options = {option: value for option, value in entry.items() if option not in ("change", "test_type")}
    try:
        cases = in_own_stream(seed, name, lambda: behavior.perturb(inputs, change))
        return freeze(name, entry.get("test_type", "invariance"), options, cases)
    except (TypeError, ValueError) as error:
        raise InputError(f"The config's {key} cannot be built ({one_line(error)}). Check its keys.") from error
