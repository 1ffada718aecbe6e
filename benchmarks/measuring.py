"""What the benchmarks share."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import psutil

QUIET = {
    "devices": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def peak_megabytes() -> float:
    """Of this process or its largest child. Linux only: getrusage would report a peak inherited from the parent."""
    processes = [psutil.Process(), *psutil.Process().children()]
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in processes]
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def reference(
    name: str, make_data: Callable[..., Any], banks: Path, *, seed: int, **options: Any
) -> tuple[Any, Any, Any]:
    """A reference MNIST model, trained on all of its data, with that data and its loop."""
    from lightning.pytorch import Trainer, seed_everything

    from lit_attrib import SubsetRetrainLoop, models

    recipes = {"logreg": (models.LogisticRegression, 20, 32), "mlp": (models.MLP, 50, 64), "cnn": (models.CNN, 10, 64)}
    make_module, epochs, batch_size = recipes[name]
    data, make_trainer = make_data(batch_size=batch_size), partial(Trainer, max_epochs=epochs)
    seed_everything(seed, verbose=False)
    module = make_module()
    make_trainer(**QUIET, limit_val_batches=0).fit(module, data)
    return (
        module,
        data,
        SubsetRetrainLoop(make_module, data, banks / "{recipe}", make_trainer=make_trainer, seed=seed, **options),
    )
