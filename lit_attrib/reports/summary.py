"""The table that ends a run."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

Rows = Sequence[Sequence[Any]]  # the header first

_DIAGNOSTICS = re.compile(r"(val|test)_\w*(calibration|classification)/(\w+)")
_HEADLINES = ("accuracy", "samples", "ece", "ece_floor", "mce", "temperature")


def headlines(metrics: Mapping[str, float]) -> dict[str, float]:
    """The module's own metrics, and the main few of our callbacks': on test data, if there was any."""
    found = {key: _DIAGNOSTICS.match(key) for key in metrics}
    stage = "test" if any(match and match[1] == "test" for match in found.values()) else "val"
    return {key: metrics[key] for key, m in found.items() if not m or (m[1] == stage and m[3] in _HEADLINES)}


def print_summary(results: Mapping[str, Any], tables: Sequence[Rows], folder: Path) -> None:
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
    if judged := results.get("lds"):
        table = Table("attributor", "LDS", "95% interval", "ceiling", "undefined", "seconds")
        for name, lds in judged.items():
            interval, seconds = " to ".join(map(_number, lds["interval"])), results["attribute"][name]["seconds"]
            table.add_row(
                name, _number(lds["mean"]), interval, _number(lds["ceiling"]), str(lds["undefined"]), f"{seconds:.1f}"
            )
        console.print(table)
        for name, lds in judged.items():
            for reason in lds["reasons"].values():
                console.print(f"{name}: {reason}.")
    for header, *rows in tables:
        table = Table(*header)
        for row in rows:
            table.add_row(*(_number(cell) if isinstance(cell, float) else str(cell) for cell in row))
        console.print(table)
    if bank := results.get("retrain"):
        console.print(f"Bank of {bank['models']} models: {bank['dir']}", soft_wrap=True)
    console.print(f"Results: {folder}\ntensorboard --logdir {shlex.quote(str(folder))}", soft_wrap=True)


def _number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.3f}"
