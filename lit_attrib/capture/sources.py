"""From whatever the user calls their data to one DataLoader."""

from dataclasses import dataclass
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import DataLoader

from lit_attrib.capture.hooks import attach_idle_trainer, enter_stage, is_a, overrides
from lit_attrib.exceptions import InputError
from lit_attrib.isolation import private_copy, seeded

# None stands for the loaders that the module itself defines.
Data = DataLoader[Any] | LightningDataModule | None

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
    """The test data where there is any, else the validation data."""
    return _source(data, module, ["test", "validate"])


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
    used = (original.trainer if datamodule is not None else original._trainer) is not None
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
