"""A run's main figures, and the tables that end it."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

Rows = Sequence[Sequence[Any]]  # the header first

_DIAGNOSTICS = re.compile(r"(val|test)_[\w-]*(calibration|classification|slices|regression|segmentation|tokens)/(\w+)")
_COMPARED = ("accuracy", "ece", "perplexity", "iou", "rmse")
_HEADLINES = (*_COMPARED, "samples", "ece_floor", "mce", "temperature", "dice", "mae", "r2")


def headlines(metrics: Mapping[str, float]) -> dict[str, float]:
    """The module's own metrics, and the main few of our callbacks': on test data, if there was any."""
    found = {key: _DIAGNOSTICS.match(key) for key in metrics if "_behavior_tests/" not in key}
    stage = "test" if any(match and match[1] == "test" for match in found.values()) else "val"
    return {key: metrics[key] for key, m in found.items() if not m or (m[1] == stage and m[3] in _HEADLINES)}


def main_figures(results: Mapping[str, Any]) -> dict[str, float]:
    """The few figures by which runs are compared, of those that these `results` define."""
    metrics = results.get("metrics")
    shown = headlines(metrics if isinstance(metrics, Mapping) else {})
    # Reversed, so that of several loaders or heads the first one counts.
    ours = {match[3]: shown[key] for key in reversed(shown) if (match := _DIAGNOSTICS.match(key))}
    candidates = {
        **{name: [ours.get(name)] for name in _COMPARED},
        "lds": _under(results, "lds", "*", "mean"),
        "behavior_failure_rate": _under(results, "behavior", "failure_rate"),
        "counterfactual_score": _under(results, "counterfactuals", "*", "*", "score", "mean"),
    }
    defined = {name: [v for v in own if isinstance(v, int | float) and v == v] for name, own in candidates.items()}
    return {name: max(values) for name, values in defined.items() if values}


def _under(node: Any, *keys: str) -> list[Any]:
    """What lies under a path of keys, in which * stands for any."""
    if not keys:
        return [node]
    items = node.items() if isinstance(node, Mapping) else ()
    return [leaf for key, value in items if keys[0] in ("*", key) for leaf in _under(value, *keys[1:])]


def print_summary(results: Mapping[str, Any], tables: Sequence[Rows], folder: Path, *, tensorboard: bool) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if metrics := results.get("metrics"):
        table = Table("model", "value")
        for key, value in headlines(metrics).items():
            table.add_row(key, f"{value:,.0f}" if key.endswith("/samples") else _number(value))
        console.print(table)
    if untrained := results.get("untrained"):
        console.print(f"WARNING: {untrained}.", style="bold red")
    if reason := results.get("partial"):
        console.print(f"PARTIAL: {reason}.", style="bold red")
    if leaderboard := results.get("leaderboard"):
        table = Table("attributor", "LDS", "95% interval", "from the best", "seconds", "MB")
        for place, (name, row) in enumerate(leaderboard.items()):
            own, paired = (f"{_number(row[f'{of}low'])} to {_number(row[f'{of}high'])}" for of in ("", "difference_"))
            cost = _number(row["seconds"], 1), _number(row["peak_megabytes"], 0)
            table.add_row(name, _number(row["lds"]), own, paired if place else "", *cost)
        console.print(table, f"The noise ceiling is {_number(results['ceiling'])}.")
        for name, lds in results["lds"].items():
            for reason in lds["reasons"].values():
                console.print(f"{name}: {reason}.")
    for header, *rows in tables:
        table = Table(*header)
        for row in rows:
            table.add_row(*(_number(cell) if isinstance(cell, float) else str(cell) for cell in row))
        console.print(table)
    if bank := results.get("retrain"):
        console.print(f"Bank of {bank['models']} models: {bank['dir']}", soft_wrap=True)
    console.print(f"Results: {folder}", soft_wrap=True)
    if tensorboard:
        console.print(f"tensorboard --logdir {shlex.quote(str(folder))}", soft_wrap=True)


def _number(value: float, decimals: int = 3) -> str:
    return "n/a" if math.isnan(value) else f"{value:.{decimals}f}"
