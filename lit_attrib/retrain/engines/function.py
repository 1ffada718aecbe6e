"""Retraining with a plain PyTorch training function."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.utils.data import DataLoader

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.retrain.checks import Checks
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.designs import Assignment, RandomSubsets
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.inspection import code_digest, user_functions
from lit_attrib.retrain.job import Job, Trained
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.retrainer import Retrainer
from lit_attrib.retrain.setup import TrainingSetup
from lit_attrib.storage.bank import History, ModelBank, bank_folder
from lit_attrib.storage.describe import flattened, function_settings, name_of, plain_attributes
from lit_attrib.storage.files import PathLike

_RETURNED: WeakSet[nn.Module] = WeakSet()
_EPOCHS = 100  # for a function that needs to be told


def retrain_subset(
    train_func: Callable[..., nn.Module],
    save_path: PathLike,
    ratio: float = 0.5,
    epochs: int | None = None,
    retrain_num: int = 100,
    expectation_sample: int = 5,
    *,
    dataloader: DataLoader[Any],
    seed: int = 0,
    devices: DeviceOption = "auto",
) -> ModelBank:
    """Train `expectation_sample` models on each of `retrain_num` subsets, into the bank at `save_path`.

    `train_func(loader)` returns a trained model. It also gets `seed` if it accepts that; the global generators are
    seeded either way. Without `epochs` it trains for its own default number, or for 100 if it has none. `devices` is as
    in `SubsetRetrainLoop`, and a rerun resumes.
    """
    if not callable(train_func) or not isinstance(dataloader, DataLoader):
        raise InputError("retrain_subset needs a function from a loader to a trained model, and a DataLoader.")
    design = RandomSubsets(
        num_subsets=whole_number("retrain_num", retrain_num, least=1),
        runs_per_subset=whole_number("expectation_sample", expectation_sample, least=1),
        ratio=ratio,
        seed=seed,
    )
    executor, wanted, train_func = LocalExecutor(), Devices.parse(devices), _with_epochs(train_func, epochs)
    executor.check(wanted)
    folder = bank_folder(save_path)
    data = TrainingData(dataloader)
    design = replace(design, samples=len(data.sampling.rows))
    data.require_a_batch(design)
    code = code_digest(
        user_functions([train_func, data.dataset, data.settings], getattr(train_func, "func", train_func))
    )
    engine = FunctionEngine(train_func, data)
    setup = TrainingSetup(_recipe(train_func), Checks(str(data.samples.fingerprint), [code]), engine)
    with closing(Retrainer(setup, data, Job(engine), design, folder, executor, wanted)) as retrainer:
        return retrainer.train()


@dataclass(frozen=True)
class FunctionEngine:
    train_func: Callable[..., nn.Module]
    data: TrainingData

    def train(self, assignments: Sequence[Assignment], device: torch.device) -> list[Trained]:
        return [Trained(self._model(one).state_dict(), History(draws=f"{device.type} plain")) for one in assignments]

    def _model(self, assignment: Assignment) -> nn.Module:
        options = {"seed": assignment.weights_seed} if _accepts(self.train_func, "seed") else {}
        loader = SubsetLoader(self.data, assignment)
        with self.data.left_as_it_was():
            self.data.generators().seed(assignment.weights_seed)
            try:
                model = self.train_func(loader, **options)
            except ValueError:
                # Batch norm refuses a batch of one, with which a subset may end though the whole data does not.
                shorter = SubsetLoader(self.data, assignment, needs_two_rows=True)
                if len(shorter) == len(loader):
                    raise
                self.data.generators().seed(assignment.weights_seed)
                model = self.train_func(shorter, **options)
        if not isinstance(model, nn.Module):
            raise TypeError(f"train_func must return the trained model, not {type(model).__name__}")
        if model in _RETURNED:
            raise TypeError("train_func returned the same model twice, so each fit continues the last; build it inside")
        _RETURNED.add(model)
        return model


def _with_epochs(train_func: Callable[..., nn.Module], epochs: int | None) -> Callable[..., nn.Module]:
    if not _accepts(train_func, "epochs"):
        return train_func
    if epochs is None:
        own = inspect.signature(train_func).parameters.get("epochs")
        if "epochs" in getattr(train_func, "keywords", ()) or (own is not None and own.default is not own.empty):
            return train_func
    return partial(train_func, epochs=whole_number("epochs", _EPOCHS if epochs is None else epochs, least=1))


def _accepts(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _recipe(function: Any) -> dict[str, Any]:
    if isinstance(function, partial):
        return _recipe(function.func) | flattened("train_func", {"args": function.args, **function.keywords})
    settings = function_settings(function) if hasattr(function, "__code__") else plain_attributes(function)
    return {"train_func": name_of(function)} | flattened("train_func", settings)
