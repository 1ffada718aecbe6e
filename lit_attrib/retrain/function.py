"""Retraining with a plain PyTorch training function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from lit_attrib.exceptions import InputError
from lit_attrib.isolation import seed_all
from lit_attrib.options import whole_number
from lit_attrib.retrain.data import TrainingData
from lit_attrib.retrain.devices import DeviceOption, Devices
from lit_attrib.retrain.executors.local import LocalExecutor
from lit_attrib.retrain.filling import bank_at, fill
from lit_attrib.retrain.job import Job, Trained
from lit_attrib.retrain.loader import SubsetLoader
from lit_attrib.retrain.plan import Plan, Purpose
from lit_attrib.retrain.work import Work
from lit_attrib.storage.bank import Fit, History, ModelBank
from lit_attrib.storage.describe import flattened, function_settings, name_of, plain_attributes
from lit_attrib.storage.files import PathLike


def retrain_subset(
    train_func: Callable[..., nn.Module],
    save_path: PathLike,
    ratio: float = 0.5,
    epochs: int = 100,
    retrain_num: int = 100,
    expectation_sample: int = 5,
    *,
    dataloader: DataLoader[Any],
    seed: int = 0,
    devices: DeviceOption = "auto",
) -> ModelBank:
    """Train `expectation_sample` models on each of `retrain_num` subsets, into the bank at `save_path`.

    `train_func(loader)` returns a trained model. It also gets `epochs` and `seed` if it accepts them; the global
    generators are seeded either way. `devices` is as in `SubsetRetrainLoop`, and a rerun resumes.
    """
    if not callable(train_func) or not isinstance(dataloader, DataLoader):
        raise InputError("retrain_subset needs a function from a loader to a trained model, and a DataLoader.")
    retrain_num = whole_number("retrain_num", retrain_num, least=1)
    plan = Plan(retrain_num, ratio, whole_number("expectation_sample", expectation_sample, least=1), seed)
    executor, wanted = LocalExecutor(), Devices.parse(devices)
    executor.check(wanted)
    data = TrainingData(dataloader)
    data.require_a_batch(plan)
    if _accepts(train_func, "epochs"):
        train_func = partial(train_func, epochs=whole_number("epochs", epochs, least=1))
    job = Job(_FunctionFitter(train_func, plan, data))
    bank = bank_at(save_path, plan.recipe() | data.recipe() | _recipe(train_func))
    return fill(Work(plan, data, job, bank), executor, wanted)


@dataclass(frozen=True)
class _FunctionFitter:
    train_func: Callable[..., nn.Module]
    plan: Plan
    data: TrainingData

    def __call__(self, fit: Fit, device: torch.device) -> Trained:
        seed = self.plan.seed_for(Purpose.WEIGHTS, fit)
        seed_all(seed)
        options = {"seed": seed} if _accepts(self.train_func, "seed") else {}
        model = self.train_func(SubsetLoader(self.data, self.plan, fit), **options)
        if not isinstance(model, nn.Module):
            raise TypeError(f"train_func must return the trained model, not {type(model).__name__}")
        return Trained(model.state_dict(), History())


def _accepts(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _recipe(function: Any) -> dict[str, Any]:
    if isinstance(function, partial):
        return _recipe(function.func) | flattened("train_func", {"args": function.args, **function.keywords})
    settings = function_settings(function) if hasattr(function, "__code__") else plain_attributes(function)
    return {"train_func": name_of(function)} | flattened("train_func", settings)
