"""Score counterfactual explainers in each setting, over several seeds."""

import itertools
import logging
import math
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from lit_attrib.counterfactuals import Benchmark, GlyphData
from lit_attrib.counterfactuals.explainers.registry import make_explainer
from lit_attrib.counterfactuals.loggers import BasicLogger
from lit_attrib.counterfactuals.metric import FIGURES, SCORE, standard_error
from lit_attrib.exceptions import InputError
from lit_attrib.options import LARGEST_SEED, plain_name, whole_number
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.stages.config import build, unknown
from lit_attrib.stages.state import Run

log = logging.getLogger(__name__)

_BENCHMARK = ("n_samples", "batch_size", "data_path")
_KEYS = ("n_corr", "corr_level", "num_seeds", "device", "explainers", "options", *_BENCHMARK)
_PRINTED = (SCORE, "Cardinality (S#)", "SCE", "Causal Flip", "Trivial")  # as many as fit a terminal

Values = dict[str, dict[str, list[float]]]  # by explainer and figure, with an entry for each seed


def explain(run: Run) -> None:
    config = _checked(run.settings.get("counterfactuals"))
    explainers, shared = _explainers(config), {key: config[key] for key in _BENCHMARK}
    seeds = range(run.config.seed, run.config.seed + config["num_seeds"])
    whole_number("The last of the counterfactuals.num_seeds seeds", seeds[-1], least=0, most=LARGEST_SEED)
    for n_corr, corr_level in _settings(config):
        title, key = f"n_corr {n_corr}, corr_level {corr_level}", f"n{n_corr}_corr{round(100 * corr_level)}"
        values: Values = {name: {figure: [] for figure in FIGURES} for name in explainers}
        for seed in seeds:
            log.info("Explaining with %s, seed %d.", title, seed)
            for name, arguments in explainers.items():
                grid = partial(_Grid, run.writer, key, name) if seed == seeds[0] else None
                benchmark = Benchmark(n_corr=n_corr, corr_level=corr_level, seed=seed, logger=grid, **shared)
                benchmark.runs([arguments], output_path=run.writer.folder, device=config["device"])
                for figure, per_seed in values[name].items():
                    per_seed.append(benchmark.summarize()[figure].item())
        _report(run, key, title, values)


class _Grid(BasicLogger):
    """Sends the pictures to the run's writer, under the name that the config gives the explainer."""

    def __init__(self, writer: ReportWriter, key: str, name: str, attributes: dict[str, Any], path: Path) -> None:
        super().__init__(attributes | {"explainer": name}, path)
        self._board, self._tag = writer, f"counterfactuals_{key}/{name}"

    def log(self) -> None:
        self._board.figure(self._tag, self.create_cf_figure())


def _report(run: Run, key: str, title: str, values: Values) -> None:
    results = {
        name: {
            FIGURES[figure]: {"mean": fmean(per_seed), "standard_error": standard_error(per_seed), "per_seed": per_seed}
            for figure, per_seed in figures.items()
        }
        for name, figures in values.items()
    }
    run.results.setdefault("counterfactuals", {})[key] = results
    ranked = sorted(results, key=lambda name: -fmean(values[name][SCORE]))

    def rows(figures: tuple[str, ...]) -> list[list[str]]:
        return [[name, *(_cell(values[name][figure]) for figure in figures)] for name in ranked]

    best = ", then ".join(f"{name} ({_cell(values[name][SCORE])})" for name in ranked[:3])
    run.writer.say(f"counterfactuals_{key}", f"With {title}, the highest score is that of {best}.")
    run.tables.append([[title, *_PRINTED], *rows(_PRINTED)])
    run.writer.table(f"counterfactuals/{key}", ["explainer", *FIGURES], rows(tuple(FIGURES)))
    run.writer.scalars({f"counterfactuals_{key}/{name}/score": fmean(values[name][SCORE]) for name in ranked})
    run.writer.flush()


def _cell(per_seed: list[float]) -> str:
    error = standard_error(per_seed)
    return f"{fmean(per_seed):.2f}" + ("" if math.isnan(error) else f"±{error:.2f}")


def _checked(config: Any) -> dict[str, Any]:
    if not isinstance(config, dict) or set(_KEYS) - set(config):
        raise InputError("The stage explain needs all keys of counterfactuals. Start from +experiment=counterfactuals.")
    for key in config:
        if key not in _KEYS:
            raise unknown("config key", f"counterfactuals.{key}", _KEYS)
    whole_number("counterfactuals.num_seeds", config["num_seeds"], least=1)
    return config


def _listed(config: dict[str, Any], key: str) -> list[Any]:
    if config[key] == []:
        raise InputError(f"counterfactuals.{key} is empty. Give it at least one value.")
    return config[key] if isinstance(config[key], list) else [config[key]]


def _settings(config: dict[str, Any]) -> list[tuple[int, float]]:
    """Each is built once now, like each explainer, so that a mistake in the last does not wait for the others."""
    pairs = itertools.product(_listed(config, "n_corr"), _listed(config, "corr_level"))
    built = (GlyphData(n_corr=n_corr, corr_level=corr_level) for n_corr, corr_level in pairs)
    return list(dict.fromkeys((data.n_corr, data.corr_level) for data in built))


def _explainers(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each name, the arguments of `Benchmark.run`."""
    names, options = [str(name) for name in _listed(config, "explainers")], config["options"]
    if not isinstance(options, dict) or not all(isinstance(entry, dict) for entry in options.values()):
        raise InputError("counterfactuals.options holds options by explainer: +counterfactuals.options.dive.lr=0.3.")
    if unused := [name for name in options if name not in names]:
        raise InputError(
            f"There are options for {unused[0]!r}, which does not run. Add it to counterfactuals.explainers."
        )
    found = {}
    for name in names:
        plain_name("explainer name", name)
        explainer, keywords = name, options.get(name, {})
        if "_target_" in keywords:
            target = build(keywords, f"counterfactuals.options.{name}", _partial_=True)
            explainer, keywords = target.func, target.keywords
        make_explainer(explainer, keywords)
        found[name] = {"explainer": explainer, **keywords}
    return found
