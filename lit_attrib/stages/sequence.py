"""Running the stages that a config lists."""

import logging
from collections.abc import Callable

from omegaconf import DictConfig

from lit_attrib.exceptions import InputError, whole_number
from lit_attrib.stages.attribute import attribute, attributors
from lit_attrib.stages.behave import behave, check_suite
from lit_attrib.stages.blame import audit, blame
from lit_attrib.stages.config import check, unknown
from lit_attrib.stages.evaluate import evaluate
from lit_attrib.stages.explain import explain
from lit_attrib.stages.fit import fit
from lit_attrib.stages.lds import lds
from lit_attrib.stages.retrain import retrain
from lit_attrib.stages.state import Run

log = logging.getLogger(__name__)

# Each stage, with those that must have run before it.
STAGES: dict[str, tuple[Callable[[Run], None], list[str]]] = {
    "fit": (fit, []),
    "evaluate": (evaluate, []),
    "behave": (behave, ["fit"]),
    "attribute": (attribute, ["fit"]),
    "retrain": (retrain, []),
    "lds": (lds, []),
    "blame": (blame, ["fit"]),
    "audit": (audit, []),
    "explain": (explain, []),
}


def run_stages(config: DictConfig) -> Run:
    check(config)
    names = ["retrain"] if config.retrain.shard else list(config.stages)
    for place, name in enumerate(names):
        if name not in STAGES:
            raise unknown("stage", name, STAGES)
        if needed := [earlier for earlier in STAGES[name][1] if earlier not in names[:place]]:
            raise InputError(f"The stage {name} needs {needed[0]} before it. Add that to stages.")
    if "lds" in names:
        whole_number("retrain.num_subsets, for an LDS,", config.retrain.num_subsets, least=2)
    if config.checkpoint and ("fit" in names or "evaluate" not in names):
        raise InputError(
            "checkpoint is the model to evaluate, so it goes with +experiment=evaluate. Leave it out here."
        )
    run = Run(config)
    attributors(run)
    if "behave" in names:
        check_suite(run)
    if "retrain" in names:  # bad data or a bank of another recipe should not wait for the full fit
        log.info("The bank is %s.", run.loop.dirpath)
    run.save_config()
    for name in names:
        STAGES[name][0](run)
    run.finish()
    return run
