"""The top-level keys that act only through another section, so that none that a user sets is silently ignored."""

import inspect
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_object
from omegaconf import DictConfig, OmegaConf

from lit_attrib.exceptions import InputError
from lit_attrib.stages.config import flat_settings

_OF_THE_DATA = ("batch_size", "num_queries")
_CALLBACK_OF = {"min_accuracy": "stopping", "max_ece": "stopping", "n_clusters": "slices"}


def given_keys() -> set[str]:
    """Those on the command line, and those in the user's own experiment.

    The shipped experiments' do not count: their batch size is that of our digits, and not meant for anyone's data.
    """
    typed, written = _on_the_command_line(), _in_own_experiment()
    if any(key.startswith("callbacks") for key in typed):  # which may have dropped the experiment's on purpose
        written -= _CALLBACK_OF.keys()
    return typed | written


def _on_the_command_line() -> set[str]:
    keys = set()
    for override in HydraConfig.get().overrides.task:
        key, _, value = override.partition("=")
        if key == "stages" and "," in value:  # of which Hydra would keep only the last
            raise InputError(f"stages takes one name, which stands for a sequence, not {value}. --help lists them.")
        keys.add(key.lstrip("+~"))
    return keys


def _in_own_experiment() -> set[str]:
    runtime = HydraConfig.get().runtime
    name = str(runtime.choices.get("experiment@_global_")).removesuffix(".yaml")
    for source in runtime.config_sources:
        path = Path(source.path, "experiment", f"{name}.yaml")
        if source.provider == "command-line" and path.is_file():
            return set(flat_settings(OmegaConf.to_container(OmegaConf.load(path))))
    return set()


def pass_on_shortcuts(config: DictConfig, given: Collection[str]) -> None:
    """Hand each one that is `given` to the user's own class if that has such an argument, or else refuse it."""
    used = set(re.findall(r"\$\{(?:oc\.select:)?(\w+)", OmegaConf.to_yaml(config)))
    for key in (*_OF_THE_DATA, *_CALLBACK_OF):
        if key not in given or key in used:
            continue
        if key in _OF_THE_DATA:
            _pass_to_data(config, key, given)
        elif config.get(key) is not None:
            raise InputError(f"No callback reads {key}. Add {_CALLBACK_OF[key]} to callbacks, or leave {key} out.")


def _pass_to_data(config: DictConfig, key: str, given: Collection[str]) -> None:
    section = "data" if config.data else "model"
    node, value = config[section], config.get(key)
    if key in node:
        if node[key] != value and f"{section}.{key}" not in given:
            raise InputError(f"{key} is {value}, but {section}.{key} is {node[key]}. Set {section}.{key} instead.")
    elif _may_take(node._target_, key):
        OmegaConf.update(node, key, value, force_add=True)
    elif value is not None:
        raise InputError(
            f"{node._target_} makes the loaders and has no argument {key}, so {key}={value} would change nothing. "
            f"Leave it out, or set an argument that the class has: +{section}.NAME=VALUE."
        )


def _may_take(target: str, argument: str) -> bool:
    with suppress(Exception):
        return argument in inspect.signature(get_object(target)).parameters
    return True  # building it will tell what is wrong with it
