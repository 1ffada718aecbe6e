"""Run each attributor on the full model."""

import logging
from typing import Any

from lit_attrib.attribution import attribute as methods
from lit_attrib.attribution.baselines import random
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.exceptions import InputError
from lit_attrib.stages.config import build, target_of
from lit_attrib.stages.state import Run

log = logging.getLogger(__name__)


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
        own = {key: value for key, value in options.items() if key not in ("parameters", "device", "seed")}
        found[name] = methods.resolve(method, own), options
    return found


def check_attributors(run: Run) -> None:
    """On the untrained module, so that one which cannot be attributed is refused before it is trained."""
    chosen = attributors(run).values()
    module, target = run.make_module(), target_of(run.config)
    with methods.isolated(0, module, run.loop, None):
        problem = AttributionProblem(module, run.data, run.data, target, run.loop)
        if any(
            method in methods.METHODS.values() and method is not random and "loss" not in own for method, own in chosen
        ):
            problem.require_gradients()
