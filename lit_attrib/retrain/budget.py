"""Whether a job fits on its disk, and how long it will take."""

import shutil
from datetime import timedelta
from pathlib import Path

from rich.filesize import decimal

from lit_attrib.exceptions import InputError
from lit_attrib.reports.terminal import say


def require_room(path: Path, models: int, bytes_each: int) -> None:
    free = shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
    if models * bytes_each > free:
        raise InputError(
            f"{models} more models need {decimal(models * bytes_each)}, and {path} has {decimal(free)} free. Make "
            "room, retrain fewer, or store only the queries' outputs with store='outputs'."
        )


def show_estimate(models: int, bytes_each: int, seconds_each: float) -> None:
    time = timedelta(seconds=round(models * seconds_each))
    say(f"The rest, {models} more, will take about {time} and {decimal(models * bytes_each)}.")
