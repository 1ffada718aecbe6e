"""Checking a composed config, and building what it names."""

import difflib
import inspect
import re
from collections.abc import Collection
from typing import Any, Literal, get_args

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.pytorch import Trainer
from omegaconf import DictConfig, ListConfig, OmegaConf

from lit_attrib.capture.targets import Target, target_name
from lit_attrib.datamodeling.functions import AGGREGATIONS
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.options import LARGEST_SEED, from_extra, one_of, plain_name, whole_number
from lit_attrib.storage.files import as_path
from lit_attrib.storage.results import CONFIG_FORMAT

_GROUPS = ("stages", "model", "data", "trainer", "callbacks", "logger", "retrain", "attributor", "lds")
_SETTINGS = ("name", "seed", "output_dir", "batch_size", "num_queries", "checkpoint", "min_accuracy", "max_ece")
_BANK = ("dir", "num_subsets", "ratio", "runs_per_subset", "paired", "weights", "store", "time_limit")
_KEYS = {
    "": (*_GROUPS, *_SETTINGS, "format", "n_clusters", "behavior", "counterfactuals", "blame", "curate"),
    "curate": ("policy", "splits", "label", "edits", "runs", "measure"),
    "blame": ("cell", "num_errors", "top", "runs", "remove"),
    "retrain": (*_BANK, "devices", "stack", "accelerator", "threads", "workers_per_gpu", "executor", "shard"),
    "lds": ("target", "aggregation", "resamples"),
}
_SECTIONS = ("model", "trainer", "retrain", "attributor", "lds")
_OPTIONAL_SECTIONS = ("data", "callbacks", "logger", "blame", "curate", "behavior", "behavior.tests", "behavior.model")
_PATHS = ("output_dir", "retrain.dir")
_OPTIONAL_PATHS = ("checkpoint", "behavior.suite", "counterfactuals.data_path", "curate.edits")
_PLAIN_TYPES = {
    int: "a whole number",
    float: "a decimal number",
    bool: "true or false",
    Literal["warn"]: "warn",
    type(None): "null",
}


def check(config: DictConfig) -> None:
    """Refuse now what would otherwise be ignored, or fail only after the retraining."""
    if "format" in config:  # as a run has saved it
        CONFIG_FORMAT.check(config.format, "The config")
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"The config needs a value for {', '.join(missing)}. Add {missing[0]}=... to the command.")
    if "experiment" in config:
        raise InputError("The experiment's file must begin with the line '# @package _global_', above any '---'.")
    _check_forms(config)
    interpolated = set(re.findall(r"\$\{(\w+)", OmegaConf.to_yaml(config)))  # a user's own variables
    for section, known in _KEYS.items():
        for key in (config.get(section) or ()) if section else config:
            if key not in known and (section or key not in interpolated):
                raise unknown("config key", f"{section}.{key!s}".lstrip("."), known)
    for name in config.attributor:
        plain_name("attributor name", name)
    whole_number("seed", config.seed, least=0, most=LARGEST_SEED)
    _check_trainer(config.trainer)
    for name in {"wandb", "mlflow"}.intersection(config.logger or ()):
        from_extra(name, name)
    whole_number("lds.resamples", config.lds.resamples, least=1)
    one_of("lds.aggregation", config.lds.aggregation, AGGREGATIONS)
    target_name(target_of(config))


def _check_forms(config: DictConfig) -> None:
    for section in (*_SECTIONS, *_OPTIONAL_SECTIONS):
        value = OmegaConf.select(config, section)
        if not isinstance(value, DictConfig) and (value is not None or section in _SECTIONS):
            raise InputError(f"{section} must hold keys with their values, not {value!r}. `--cfg job` shows them.")
    listed = config.trainer.get("callbacks") or ListConfig([])
    if not isinstance(listed, ListConfig):
        raise InputError(f"trainer.callbacks must be a list, not {listed!r}.")
    for node in [*(config.callbacks or {}).values(), *listed]:
        if not isinstance(node, DictConfig) or "_target_" not in node:
            raise InputError(f"{node!r} is no callback. Name each one's class by _target_.")
    for key in (*_PATHS, *_OPTIONAL_PATHS):
        value = OmegaConf.select(config, key)
        if not isinstance(value, str) and (value is not None or key in _PATHS):
            raise InputError(f"{key} must be a path, not {value!r}. Write a name that looks like a number as ./2024.")


def _check_trainer(options: DictConfig) -> None:
    """Lightning takes a number or a switch of the wrong type, and fails later or reads the text "no" as true."""
    for key, instead in [("logger", "logger=none or another logger"), ("default_root_dir", "output_dir")]:
        if key in options:
            raise InputError(f"A run sets trainer.{key} itself. Use {instead}.")
    for key, parameter in inspect.signature(Trainer).parameters.items():
        types = get_args(parameter.annotation) or [parameter.annotation]
        if key not in options or not set(types) <= _PLAIN_TYPES.keys():
            continue
        if type(options[key]) not in types and not (bool in types and options[key] in (0, 1)):
            raise InputError(
                f"trainer.{key} must be {' or '.join(map(_PLAIN_TYPES.__getitem__, types))}, not {options[key]!r}."
            )


def settings_of(config: DictConfig) -> dict[str, Any]:
    """The config as plain values, since parts of it travel to workers, where Hydra's resolvers are unknown."""
    return _with_home(OmegaConf.to_container(config, resolve=True))


def _with_home(node: Any) -> Any:
    """Expands `~/` in every value, so that it also works for Lightning's classes and the user's own."""
    if isinstance(node, dict):
        return {key: _with_home(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_with_home(value) for value in node]
    return str(as_path(node)) if isinstance(node, str) and node.startswith(("~/", "~\\")) else node


def unknown(kind: str, name: str, known: Collection[str]) -> InputError:
    close = difflib.get_close_matches(name.rpartition(".")[2], known, n=1)
    remedy = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
    return InputError(f"There is no {kind} {name!r}. {remedy}")


def target_of(config: DictConfig) -> Target:
    target = config.lds.target
    return build(target, "lds.target", _partial_=True) if isinstance(target, DictConfig) else target


def build(node: Any, key: str, **options: Any) -> Any:
    """The object that `node` names by `_target_`."""
    try:
        return instantiate(node, _convert_="all", **options)
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, InputError):
            raise cause from None
        hint = f" For a class of your own, start from {key}=custom." if key in ("model", "data") else ""
        raise InputError(f"The config's {key} cannot be built ({one_line(cause)}). Check its keys.{hint}") from error


def flat_settings(node: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(node, dict):
        return {prefix: node}
    nested = (flat_settings(value, f"{prefix}.{key}".lstrip(".")) for key, value in node.items())
    return {key: value for settings in nested for key, value in settings.items()}
