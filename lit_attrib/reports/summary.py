"""The table that ends a run."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table


def print_summary(results: Mapping[str, Any], folder: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if metrics := results.get("metrics"):
        table = Table("full model", "value")
        for key, value in metrics.items():
            table.add_row(key, _number(value))
        console.print(table)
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
    if bank := results.get("retrain"):
        console.print(f"Bank of {bank['models']} models: {bank['dir']}", soft_wrap=True)
    console.print(f"Results: {folder}\ntensorboard --logdir {shlex.quote(str(folder))}", soft_wrap=True)


def _number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.3f}"
