"""Run each attributor on the full model."""

import logging
from typing import Any

from lit_attrib.attribution import attribute as methods
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.replay import require_replayable
from lit_attrib.exceptions import InputError
from lit_attrib.stages.config import build, target_of
from lit_attrib.stages.state import Run
from lit_attrib.tasks import require_kind

log = logging.getLogger(__name__)

_OF_THE_PROBLEM = ("parameters", "device", "seed", "loss")  # options that go with any method
_WITHOUT_GRADIENTS = ("random", "similarity", "bm25", "datamodels")
_FOR_CLASSES_ALONE = ("trak", "kernel_ensemble")


def attribute(run: Run) -> None:
    target, seed = target_of(run.config), run.config.seed
    for name, (method, options) in attributors(run).items():
        log.info("Attributing with %s.", name)
        options = {"seed": seed, "path": run.folder / "scores" / f"{name}.safetensors"} | options
        run.scores[name] = methods.attribute(method, run.module, run.data, run.data, target, run.loop, **options)
        run.results.setdefault("attribute", {})[name] = dict(run.scores[name].details)


def attributors(run: Run) -> dict[str, tuple[methods.Attributor, dict[str, Any]]]:
    """Each entry of the config as a function and its options."""
    found = {}
    for name, entry in run.settings["attributor"].items():
        kinds = [key for key in ("method", "path", "_target_") if isinstance(entry, dict) and key in entry]
        if len(kinds) != 1:
            raise InputError(f"attributor.{name} needs exactly one of the keys method, path and _target_.")
        if kinds == ["_target_"]:
            method, options = build(entry, f"attributor.{name}", _partial_=True), {}
        else:
            method, options = entry[kinds[0]], {key: value for key, value in entry.items() if key not in kinds}
        if isinstance(options.get("loss"), dict):
            options["loss"] = build(options["loss"], f"attributor.{name}.loss", _partial_=True)
        own = {key: value for key, value in options.items() if key not in _OF_THE_PROBLEM}
        found[name] = methods.resolve(method, own), options
    return found


def check_attributors(run: Run) -> None:
    """On the untrained module, so that a method that does not suit it is refused before it is trained."""
    module, target = run.make_module(), target_of(run.config)
    names = {method: name for name, method in methods.METHODS.items()}
    problems: dict[str, AttributionProblem] = {}  # most entries have the same options, and share one
    for method, options in attributors(run).values():
        given = {key: options[key] for key in _OF_THE_PROBLEM if key in options}
        with methods.isolated(given.get("seed", 0), module, run.loop, given.get("device")):
            if repr(given) not in problems:
                problems[repr(given)] = AttributionProblem(module, run.data, run.data, target, run.loop, **given)
            if name := names.get(method):
                _require_suitable(name, problems[repr(given)])


def _require_suitable(name: str, problem: AttributionProblem) -> None:
    if name in _FOR_CLASSES_ALONE:
        require_kind(problem.kind, ["classes"], name, "Use auto, which takes every task.")
    if name == "replay":
        require_replayable(problem.retrainer, problem.module.device)
    elif name not in _WITHOUT_GRADIENTS:
        problem.require_gradients()
