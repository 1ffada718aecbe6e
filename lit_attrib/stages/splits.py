"""One split of the data for every stage, every seed and every run.

The retraining loop sets data up under seed 0, so that an unseeded `random_split` is the same in all its processes.
A run does likewise, or it would judge a model on rows that the model was trained on.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from omegaconf import DictConfig, OmegaConf
from torch import nn

from lit_attrib.capture.callback import Callback
from lit_attrib.isolation import seeded
from lit_attrib.storage.files import reachable
from lit_attrib.storage.results import read_config

SPLIT_SEED = 0


@contextmanager
def fixed_split(owner: Any, *, as_after_fit: bool = False) -> Iterator[None]:
    """While a Trainer runs, the hooks in which a datamodule or a module makes its data are under the split's seed.

    With `as_after_fit`, `setup("fit")` comes first, since that is where rows are usually held out for validation.
    """

    def prepare_data(self: Any) -> None:
        with seeded(SPLIT_SEED):
            type(self).prepare_data(self)

    def setup(self: Any, stage: str) -> None:
        for step in ["fit", stage] if as_after_fit else [stage]:
            with seeded(SPLIT_SEED):
                type(self).setup(self, stage=step)

    # As methods, so that a callback's copy of the module sets up itself and not the original.
    owner.prepare_data, owner.setup = MethodType(prepare_data, owner), MethodType(setup, owner)
    try:
        yield
    finally:
        del owner.prepare_data, owner.setup


def split_as_trained(config: DictConfig) -> None:
    """Data that is split by the run's seed keeps that of the run which made the checkpoint, if it is one of ours."""
    follows_seed = "seed" in (config.data or ()) and OmegaConf.is_interpolation(config.data, "seed")
    if not config.checkpoint or not follows_seed:
        return
    for folder in reachable(config.checkpoint).absolute().parents[:2]:  # each epoch's are in a folder of their own
        trained = read_config(folder).get("data")
        if isinstance(trained, dict) and trained.get("_target_") == config.data._target_ and "seed" in trained:
            config.data.seed = trained["seed"]
            return


class WeightsOfRunsSeed(Callback):
    """For a module that holds the data, and so is built under the split's seed. Its weights must follow the run's.

    They are taken from a twin that is built under the run's seed, also for the layers that only `setup` builds.
    """

    def __init__(self, make_twin: Callable[[], LightningModule]) -> None:
        self._twin: Any = make_twin()
        self._done: set[nn.Parameter] = set()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":  # before the module's own setup, which may load pretrained weights
            self._copy_to(pl_module)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._done.issuperset(pl_module.parameters()):
            self._twin.trainer = trainer
            self._twin.setup(stage="fit")
            self._copy_to(pl_module)
        self._twin = None

    @torch.no_grad()
    def _copy_to(self, module: LightningModule) -> None:
        drawn = {name: weight for name, weight in self._twin.named_parameters() if not nn.parameter.is_lazy(weight)}
        for name, weight in module.named_parameters():
            # A layer's size may depend on the split, as a vocabulary's does.
            if weight not in self._done and name in drawn and drawn[name].shape == weight.shape:
                weight.copy_(drawn[name])
        self._done.update(module.parameters())
