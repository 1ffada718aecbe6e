"""Running the stages that a config lists."""

from collections.abc import Callable
from typing import NamedTuple

from omegaconf import DictConfig

from lit_attrib.exceptions import InputError
from lit_attrib.retrain.designs import Shard
from lit_attrib.stages.attribute import attribute, check_attributors
from lit_attrib.stages.behave import behave, check_suite
from lit_attrib.stages.blame import audit, blame, check_blame
from lit_attrib.stages.config import check, unknown
from lit_attrib.stages.curate import check_curate, curate
from lit_attrib.stages.evaluate import evaluate
from lit_attrib.stages.explain import explain
from lit_attrib.stages.fit import fit
from lit_attrib.stages.folder import run_folder, workspace_in
from lit_attrib.stages.lds import check_subsets, lds
from lit_attrib.stages.retrain import check_bank, estimate, retrain
from lit_attrib.stages.shortcuts import given_keys, pass_on_shortcuts
from lit_attrib.stages.splits import split_as_trained
from lit_attrib.stages.state import Run
from lit_attrib.storage.files import reachable


class Stage(NamedTuple):
    work: Callable[[Run], None]
    needs_fit: bool = False
    check: Callable[[Run], object] | None = None  # before any stage runs, so that a mistake costs no training


STAGES = {
    "fit": Stage(fit),
    "evaluate": Stage(evaluate),
    "behave": Stage(behave, needs_fit=True, check=check_suite),
    "attribute": Stage(attribute, needs_fit=True, check=check_attributors),
    "estimate": Stage(estimate, check=check_bank),
    "retrain": Stage(retrain, check=check_bank),
    "lds": Stage(lds, check=check_subsets),
    "blame": Stage(blame, needs_fit=True, check=check_blame),
    "audit": Stage(audit),
    "curate": Stage(curate, check=check_curate),
    "explain": Stage(explain),
}


def run_stages(config: DictConfig) -> Run:
    check(config)
    pass_on_shortcuts(config, given_keys())
    stages = _stages(config)
    split_as_trained(config)
    wanted = reachable(config.output_dir).resolve()
    if config.retrain.shard:  # shards start within the same second, and so with the same output_dir
        wanted /= f"shard-{Shard.parse(config.retrain.shard).number}"
    with run_folder(wanted) as folder, workspace_in(folder) as workspace:
        run = Run(config, workspace)
        for stage in stages:
            if stage.check:
                stage.check(run)
        run.save_config()
        for stage in stages:
            stage.work(run)
            run.save_config()  # with what the stage has settled
            workspace.upload()
        run.finish()
    return run


def _stages(config: DictConfig) -> list[Stage]:
    names = ["retrain"] if config.retrain.shard else list(config.stages)
    for place, name in enumerate(names):
        if name not in STAGES:
            raise unknown("stage", name, STAGES)
        if STAGES[name].needs_fit and "fit" not in names[:place]:
            raise InputError(f"The stage {name} needs fit before it. Add that to stages.")
    if config.checkpoint and ("fit" in names or "evaluate" not in names):
        raise InputError(
            "checkpoint is the model to evaluate, so it goes with +experiment=evaluate. Leave it out here."
        )
    return [STAGES[name] for name in names]
