"""What a program can rely on today, in the form of api.json."""

import inspect
import io
import re
from contextlib import redirect_stdout, suppress

from omegaconf import OmegaConf

import lit_attrib
from lit_attrib import behavior, cli, counterfactuals, data, models
from lit_attrib.attribution.attribute import METHODS
from lit_attrib.behavior.comparison import Comparison as ChangedCases
from lit_attrib.behavior.scored import ScoredTest
from lit_attrib.causes.auditing import Audit
from lit_attrib.causes.blaming import Blame
from lit_attrib.datamodeling.truth import GroundTruth
from lit_attrib.mistakes.comparison import Comparison
from lit_attrib.mistakes.slices import ErrorSlices
from lit_attrib.run import CONFIGS
from lit_attrib.stages.config import flat_settings
from lit_attrib.storage.scores import Scores

MODULES = [lit_attrib, behavior, counterfactuals, models, data]
MODULES += [behavior.text, behavior.image, behavior.table, counterfactuals.explainers, counterfactuals.loggers]
NEVER_BUILT_BY_USERS = ("AttributionProblem", "PredictionTable", "Results")
METHODS_IN_THE_MANUAL = {
    "SubsetRetrainLoop": ["run"],
    "ModelBank": ["state_dict", "history"],
    "Diagnostics": ["report"],
    "PredictionTable": ["load", "save", "to_frame"],
    "AttributionProblem": ["loss", "target", "subset_models"],
    "Suite": ["select"],
    "Results": ["show", "save"],
    "Benchmark": ["run", "runs", "summarize"],
    "ExplainerBase": ["setup", "explain_batch"],
    "BasicLogger": ["accumulate", "create_cf_figure", "log"],
}


METHODS_OF_RESULTS = [Blame.prove, Blame.save, Audit.save, Scores.save, GroundTruth.save]
METHODS_OF_RESULTS += [Comparison.figure, Comparison.save, ChangedCases.show, ScoredTest.worst, ErrorSlices.members]
COMMANDS = ["runs", "compare", "report", "behavior generate", "behavior run", "behavior compare"]


def flags():
    """By command."""
    found = {}
    for command in COMMANDS:
        with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
            cli.main([*command.split(), "--help"])
        found[command] = sorted(set(re.findall(r"(?<=\[)--[\w-]+", shown.getvalue())))
    return found


def signatures():
    found = {f"attribute({name!r})": _parameters(method) for name, method in METHODS.items()}
    found |= {method.__qualname__: _parameters(method) for method in METHODS_OF_RESULTS}
    for module in MODULES:
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _parameters(thing) if callable(thing) and name not in NEVER_BUILT_BY_USERS else ""
            found |= {f"{path}.{own}": _parameters(getattr(thing, own)) for own in METHODS_IN_THE_MANUAL.get(name, ())}
    return found


def _parameters(function):
    """As in the source, without annotations. What a class passes on as **options, its base in our package takes."""
    bases = function.__mro__ if isinstance(function, type) else [function]
    found = {}
    for base in (base for base in bases if base.__module__.startswith("lit_attrib")):
        parameters = inspect.signature(base).parameters.values()
        found |= {p.name: p for p in parameters if p.name not in found}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return "; ".join(map(_described, found.values()))


def _described(parameter):
    kind = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**", parameter.KEYWORD_ONLY: "by name "}
    default = parameter.default
    shown = "" if default is parameter.empty else f"={getattr(default, '__name__', repr(default))}"
    return f"{kind.get(parameter.kind, '')}{parameter.name}{shown}"


def config_keys():
    """By config file."""
    found = {}
    for path in sorted(CONFIGS.rglob("*.yaml")):
        keys = flat_settings(OmegaConf.to_container(OmegaConf.load(path)))
        found[path.relative_to(CONFIGS).with_suffix("").as_posix()] = [
            key for key in keys if key.partition(".")[0] not in ("defaults", "hydra")
        ]
    return found
