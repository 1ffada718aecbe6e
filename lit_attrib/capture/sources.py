"""From whatever the user calls their data to one DataLoader."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import attach_idle_trainer, enter_stage, is_a, overrides
from lit_attrib.compat import trainer_of
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import private_copy, seeded
from lit_attrib.samples.batches import labels_in
from lit_attrib.samples.samples import Samples
from lit_attrib.samples.sampling import has_positions
from lit_attrib.tasks import IGNORED

# None stands for the loaders that the module itself defines.
Data = DataLoader[Any] | LightningDataModule | None

_PROBES = 32
_LOADER_HOOKS = {"fit": "train_dataloader", "validate": "val_dataloader", "test": "test_dataloader"}


@dataclass(frozen=True)
class Source:
    """A loader, the datamodule that it came from, and the Trainer stage that would read it."""

    loader: DataLoader[Any]
    datamodule: LightningDataModule | None
    stage: str


def training_source(data: Data, module: LightningModule) -> Source:
    return _source(data, module, ["fit"])


def query_source(data: Data, module: LightningModule) -> Source:
    """The test data where there is any, else the validation data. Test data without labels counts as none."""
    source = _source(data, module, ["test", "validate"])
    if source.stage == "test" and overrides(module if data is None else data, "val_dataloader"):
        with seeded(0):
            if _is_unlabelled(source.loader, overrides(module, "test_step")):
                validation = _source(data, module, ["validate"])
                return source if _is_unlabelled(validation.loader, False) else validation
    return source


def validation_loaders(datamodule: LightningDataModule | None, make_module: Callable[[], LightningModule]) -> Any:
    """Those of a datamodule that is set up, else the module's own, which then are the same for every fit."""
    if datamodule is not None and overrides(datamodule, "val_dataloader"):
        datamodule = copy.copy(datamodule)
        attach_idle_trainer(datamodule, "fit")
        with seeded(0):
            return datamodule.val_dataloader()
    with seeded(0):  # as for the training data, in case that the constructor splits it
        module = make_module()
    if not overrides(module, "val_dataloader"):
        return None
    with seeded(0):
        attach_idle_trainer(module, "fit").datamodule = datamodule  # type: ignore[attr-defined]
        module.setup(stage="fit")
        return module.val_dataloader()


def with_hooks_of(source: Source, *datamodules: Any) -> Source:
    """A bare loader's batches pass through the hooks of the datamodule that the model was trained with.

    A Trainer does the same: it keeps its datamodule when it is later given a loader. The first of `datamodules` that
    is not None counts.
    """
    known = (one for one in (source.datamodule, *datamodules) if one is not None)
    return replace(source, datamodule=next(known, None))


def _is_unlabelled(loader: DataLoader[Any], has_own_step: bool) -> bool:
    """As a competition's test data is, whose labels are left out or are all -1.

    A step that was written for these batches may find labels where we see none.
    """
    if not has_positions(loader) or loader.batch_sampler is None:
        return False
    for batch in Samples.of(loader).spread(_PROBES):
        labels = labels_in(batch)
        if has_own_step if labels is None else not (labels.isnan() | (labels == -1) | (labels == IGNORED)).all():
            return False
    return True


def _source(data: Any, module: LightningModule, stages: list[str]) -> Source:
    if isinstance(data, DataLoader):
        return Source(data, None, stages[-1])
    if data is not None and not is_a(data, "LightningDataModule", "LightningModule"):
        raise InputError(
            f"Expected a DataLoader or a LightningDataModule, not {type(data).__name__}. "
            "Wrap a dataset as DataLoader(dataset, batch_size=...)."
        )
    datamodule = data if is_a(data, "LightningDataModule") else None
    # A module's setup may rebuild its layers, so that runs on a copy.
    owner = datamodule if datamodule is not None else private_copy(module if data is None else data)
    stage = next((stage for stage in stages if overrides(owner, _LOADER_HOOKS[stage])), None)
    if stage is None:
        hooks = " or ".join(_LOADER_HOOKS[stage] for stage in stages)
        raise InputError(f"{type(owner).__name__} defines no {hooks}. Define one, or pass a DataLoader.")
    original: Any = module if data is None else data
    used = trainer_of(original) is not None
    loader = _set_up(owner, stage, used)
    if isinstance(loader, list | tuple) and len(loader) == 1:
        loader = loader[0]
    if not isinstance(loader, DataLoader):
        raise InputError(
            f"{type(owner).__name__}.{_LOADER_HOOKS[stage]} gave a {type(loader).__name__}, where one DataLoader is "
            "needed. Pass the loader that you mean."
        )
    return Source(loader, datamodule, stage)


def _set_up(owner: Any, stage: str, used: bool) -> Any:
    """One that a Trainer has `used` keeps the data it has: `setup` might split it anew."""
    previous = owner.trainer if is_a(owner, "LightningDataModule") else None
    trainer = attach_idle_trainer(owner, "fit")
    fitted = _ready_loader(owner, "fit") if used else None
    enter_stage(trainer, stage)
    loader = _ready_loader(owner, stage) if used else None
    if loader is None:
        # Under a fixed seed, an unseeded random_split puts the same sample at each index in every process.
        with seeded(0):
            enter_stage(trainer, "fit")
            owner.prepare_data()
        # Later stages often rely on what setup("fit") made, such as the validation split or a fitted scaler.
        first = ["fit"] if stage != "fit" and fitted is None and overrides(owner, "train_dataloader") else []
        for step in [*first, stage]:
            with seeded(0):
                enter_stage(trainer, step)
                owner.setup(stage=step)
        loader = getattr(owner, _LOADER_HOOKS[stage])()
    owner.trainer = previous or trainer
    return loader


def _ready_loader(owner: Any, stage: str) -> Any:
    try:
        with seeded(0):
            loader = getattr(owner, _LOADER_HOOKS[stage])()
    except Exception:  # its stage has not been set up
        return None
    return None if getattr(loader, "dataset", True) is None else loader
