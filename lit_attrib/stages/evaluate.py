"""Evaluate a model, with the config's callbacks."""

import logging
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler

from lit_attrib.callbacks.slices import ErrorSliceMonitor
from lit_attrib.callbacks.stopping import ThresholdStopping
from lit_attrib.capture.callback import Callback
from lit_attrib.capture.hooks import load_weights, overrides
from lit_attrib.compat import callbacks_of, patch
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import quiet_lightning
from lit_attrib.mistakes.slice_summaries import brief_table, figures_of
from lit_attrib.mistakes.slices import ErrorSlices
from lit_attrib.reports.summary import Rows
from lit_attrib.samples.samples import Samples
from lit_attrib.stages.splits import fixed_split
from lit_attrib.stages.state import Run
from lit_attrib.storage.files import local_copy
from lit_attrib.storage.model_file import read_model

log = logging.getLogger(__name__)

_SLICES_PRINTED = 5


def evaluate(run: Run) -> None:
    seed_everything(run.config.seed, verbose=False)
    fitted = hasattr(run, "module")
    module = run.module if fitted else run.make_module()
    owner = module if run.data is None else run.data
    kinds = [kind for kind, step in [("test", "test_step"), ("val", "validation_step")] if overrides(module, step)]
    kind = next((kind for kind in kinds if overrides(owner, f"{kind}_dataloader")), None)
    if kind is None:
        raise InputError(
            "Evaluating needs a test_step and a test_dataloader, or a validation_step and a val_dataloader."
        )
    make_loader = getattr(owner, f"{kind}_dataloader")
    patch(owner, **{f"{kind}_dataloader": lambda: _shuffled(make_loader(), run.config.seed)})
    as_after_fit = kind == "val" and not fitted and overrides(owner, "train_dataloader")
    with quiet_lightning(), fixed_split(owner, as_after_fit=as_after_fit):
        trainer = run.trainer(*([] if fitted else [_Weights(run)]))
        (trainer.test if kind == "test" else trainer.validate)(module, datamodule=run.data, verbose=False)
    del vars(owner)[f"{kind}_dataloader"]
    run.note_metrics(trainer.callback_metrics)
    for callback in callbacks_of(trainer):
        if isinstance(callback, ThresholdStopping) and callback.stopped:
            run.results["partial"] = callback.stopped
        if isinstance(callback, ErrorSliceMonitor):
            for number, found in callback.results.items():
                done = callback._passes[number]
                name = f"{done.prefix}{done.suffix}"
                run.results.setdefault("slices", {})[name] = figures_of(found)
                run.tables += _slice_tables(name, found)


def _slice_tables(name: str, found: ErrorSlices) -> list[Rows]:
    repair = found.repair
    summary = [
        (f"repair of {name}, on {repair.samples:,} held-out samples", "value"),
        ("accuracy before", repair.before),
        ("accuracy after", repair.after),
        ("gain (95% interval)", "{:+.3f} ({:+.3f} to {:+.3f})".format(repair.gain, *repair.interval)),
        ("fixed, broken", f"{repair.fixed:,}, {repair.broken:,}"),
        ("weak slices", f"{len(found.weak)} of {len(found.slices)}"),
    ]
    return [summary, brief_table(found.weak[:_SLICES_PRINTED])] if found.weak else [summary]


def _shuffled(loader: Any, seed: int) -> Any:
    """Folders come sorted by class, and an early stop comes soonest on a fair sample."""
    if isinstance(loader, list | tuple):
        return [_shuffled(one, seed) for one in loader]
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset) or not loader.batch_size:
        return loader
    view = Samples.of(loader)
    sampler = SubsetRandomSampler(view.indices.tolist(), torch.Generator().manual_seed(seed))
    return DataLoader(view.dataset, view.batch_size, sampler=sampler, generator=torch.Generator(), **view.settings)


class _Weights(Callback):
    """Loads the checkpoint once the module has built its layers, or says that there is none."""

    def __init__(self, run: Run) -> None:
        self._run, self._path = run, run.settings["checkpoint"]
        self._state = {}
        if self._path:
            with local_copy(self._path) as file:
                self._state = read_model(file)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._path:
            load_weights(pl_module, self._state, self._path)
            return
        default = "No checkpoint= was given, so the weights are untrained unless the model loads its own"
        if untrained := getattr(pl_module, "untrained", default):
            self._run.results["untrained"] = untrained
            log.warning("WARNING: %s. The figures say nothing about a trained model.", untrained)

    on_validation_start = on_test_start
