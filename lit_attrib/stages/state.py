"""What the stages of one run share."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import LightningModule
from omegaconf import DictConfig, OmegaConf

from lit_attrib.capture.sources import Data
from lit_attrib.reports.board import Board
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.stages.config import build, flat_settings
from lit_attrib.storage.bank import ModelBank
from lit_attrib.storage.files import atomic_write
from lit_attrib.storage.results import free_folder, write_results
from lit_attrib.storage.scores import Scores

# The saved config is a primary config of its own, so it repeats how Hydra is to behave.
_HYDRA = {
    "run": {"dir": "."},
    "output_subdir": None,
    "job_logging": {"root": {"handlers": []}, "handlers": {"file": {"delay": True}}},
}


class Run:
    def __init__(self, config: DictConfig) -> None:
        self.folder = free_folder(Path(config.output_dir).expanduser().absolute().resolve())
        config.output_dir = str(self.folder)
        # Resolved once: parts of it travel to workers, where Hydra's resolvers are unknown.
        self.settings = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        self.make_module = partial(build, self.settings["model"], "model")
        self.make_trainer = partial(build, self.settings["trainer"], "trainer")
        self.data: Data = build(self.settings["data"], "data") if self.settings["data"] else None
        options = dict(self.settings["retrain"])
        self.loop = SubsetRetrainLoop(
            self.make_module, self.data, options.pop("dir"), make_trainer=self.make_trainer, seed=config.seed, **options
        )
        self.config = config
        self.results: dict[str, Any] = {}
        self.scores: dict[str, Scores] = {}
        self.module: LightningModule
        self.bank: ModelBank

    @cached_property
    def loggers(self) -> list[Any]:
        return [build(node, "logger") for node in (self.settings["logger"] or {}).values()]

    @cached_property
    def board(self) -> Board:
        return Board(self.loggers, self.folder / "figures")

    def save_config(self) -> None:
        with atomic_write(self.folder / "config.yaml") as draft:
            OmegaConf.save(self.settings | {"hydra": _HYDRA}, draft)

    def finish(self) -> None:
        figures = {f"lds/{name}": result["mean"] for name, result in self.results.get("lds", {}).items()}
        figures |= {f"final/{key}": value for key, value in self.results.get("metrics", {}).items()}
        shown = {key: value for key, value in self.settings.items() if key not in ("logger", "output_dir")}
        self.board.hyperparameters(flat_settings(shown), figures)
        for logger in self.loggers:
            logger.finalize("success")
        write_results(self.folder, self.results)
