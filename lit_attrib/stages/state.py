"""What the stages of one run share."""

from collections.abc import Mapping
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from omegaconf import DictConfig, OmegaConf
from torch import Tensor

from lit_attrib.behavior import Suite
from lit_attrib.callbacks.behavior import BehaviorMonitor
from lit_attrib.callbacks.labels import LabelMonitor
from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.prediction import PredictionCallback
from lit_attrib.capture.hooks import is_a
from lit_attrib.exceptions import InputError, one_line
from lit_attrib.isolation import seeded
from lit_attrib.reports.card import RUN
from lit_attrib.reports.findings import on_attributors, on_caveats
from lit_attrib.reports.summary import Rows, main_figures
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.stages.config import build, settings_of
from lit_attrib.stages.folder import Workspace
from lit_attrib.stages.hparams import hparams
from lit_attrib.stages.splits import SPLIT_SEED
from lit_attrib.stages.suite import callback_of, suite_of
from lit_attrib.storage.bank import ModelBank
from lit_attrib.storage.files import atomic_write
from lit_attrib.storage.results import CONFIG, CONFIG_FORMAT, TABLE, write_results
from lit_attrib.storage.scores import Scores

# The saved config is a primary config of its own, so it repeats how Hydra is to behave.
_HYDRA = {
    "run": {"dir": "."},
    "output_subdir": None,
    "job_logging": {"root": {"handlers": []}, "handlers": {"file": {"delay": True}}},
}


class Run:
    def __init__(self, config: DictConfig, workspace: Workspace) -> None:
        self.workspace, self.folder, config.output_dir = workspace, workspace.local, str(workspace.local)
        self.settings = settings_of(config)
        self.draw_module = partial(build, self.settings["model"], "model")
        self.make_trainer = partial(build, self.settings["trainer"], "trainer")
        with seeded(SPLIT_SEED):  # a constructor may split the data too
            self.data: Any = build(self.settings["data"], "data") if self.settings["data"] else None
        if self.data is not None and not is_a(self.data, "LightningDataModule"):
            raise InputError(f"data._target_ must be a LightningDataModule, not {type(self.data).__name__}.")
        # Now, because the loop sets the data up with no model in sight.
        if self.data is not None and hasattr(self.data, "prepare_pictures_for"):
            self.data.prepare_pictures_for(self.draw_module())
        options = dict(self.settings["retrain"])
        self.time_limit = options.pop("time_limit", None)
        options["executor"] = build(options.get("executor"), "retrain.executor")
        self.loop = SubsetRetrainLoop(
            self.draw_module, self.data, options.pop("dir"), make_trainer=self.make_trainer, seed=config.seed, **options
        )
        self.config = config
        self.results: dict[str, Any] = {}
        self.tables: list[Rows] = []  # printed when the run ends
        self.scores: dict[str, Scores] = {}
        self.module: LightningModule
        self._callbacks: list[Callback] = []  # the latest Trainer's first

    @cached_property
    def loggers(self) -> list[Any]:
        return [build(node, "logger") for node in (self.settings["logger"] or {}).values()]

    @cached_property
    def writer(self) -> ReportWriter:
        return ReportWriter(self.loggers, self.folder / "figures", findings_in=self.folder)

    @cached_property
    def suite(self) -> Suite:
        return suite_of(self.settings.get("behavior"), self.data, self.folder, self.config.seed)

    def make_module(self) -> LightningModule:
        """Like `draw_module`, but under the split's seed if the module holds the data."""
        with seeded(SPLIT_SEED) if self.data is None else nullcontext():
            return self.draw_module()

    def trainer(self, *first: Callback) -> Trainer:
        """For the full model: with the loggers, and with the config's callbacks after `first`."""
        nodes, behavior = (self.settings["callbacks"] or {}).items(), self.settings.get("behavior")
        callbacks = [*first, *(callback_of(name, node, behavior, lambda: self.suite) for name, node in nodes)]
        callbacks += build(self.settings["trainer"].get("callbacks") or [], "trainer.callbacks")
        callbacks.append(self.workspace)
        # Bound late, because Hydra would turn live objects into config nodes.
        make = build(self.settings["trainer"], "trainer", _partial_=True)
        saves = {"enable_checkpointing": True} if any(is_a(one, "ModelCheckpoint") for one in callbacks) else {}
        try:
            trainer = make(logger=self.loggers or False, default_root_dir=self.folder, callbacks=callbacks, **saves)
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The config's trainer cannot be built ({one_line(error)}). Check its keys.") from error
        if trainer.num_devices * trainer.num_nodes > 1:  # Lightning would run every stage again on each
            raise InputError("A run fits its full model on one device. Set trainer.devices=1, and use retrain.devices.")
        self._callbacks[:0] = callbacks
        return trainer

    @property
    def devices(self) -> dict[str, Any]:
        """Those of this machine, for ground truth and attribution. A cluster's options say nothing about them."""
        options = self.settings["retrain"]
        return {} if options.get("executor") else {key: options[key] for key in ("devices", "accelerator")}

    def bank(self) -> ModelBank:
        """As much of it as the config asks for, finished or not."""
        shape = {key: self.config.retrain[key] for key in ("num_subsets", "runs_per_subset")}
        bank = ModelBank(self.loop.dirpath, **shape)
        bank.workers = self.loop.retrainer.workers
        return bank

    def note_metrics(self, metrics: Mapping[str, Tensor]) -> None:
        self.results.setdefault("metrics", {}).update({key: float(value) for key, value in metrics.items()})

    def save_config(self) -> None:
        # A repeat goes to another folder, and its logs and passes must follow.
        moving = {key: _relocatable(self.settings[key], self.folder) for key in ("logger", "callbacks", "attributor")}
        stated = {"output_dir": str(self.workspace.folder), "format": str(CONFIG_FORMAT), "hydra": _HYDRA}
        with atomic_write(self.folder / CONFIG) as draft:
            OmegaConf.save(self.settings | moving | stated, draft)

    def finish(self) -> None:
        tables = [one.table for one in self._callbacks if isinstance(one, PredictionCallback) and one.table is not None]
        if tables:
            tables[0].save(self.folder / TABLE)
        self._sum_up()
        for logger in self.loggers:
            logger.finalize("success")
            if is_a(logger, "WandbLogger"):  # or the next run of a sweep would go on writing to this one
                logger.experiment.finish()
        # Last, because this file is what marks a run as finished.
        write_results(self.folder, {"finished": datetime.now(UTC).isoformat(timespec="milliseconds")} | self.results)

    def _sum_up(self) -> None:
        judged, stages = self.results.get("lds", {}), self.settings["stages"]
        self.writer.say(RUN, *on_caveats(self.results))
        self.writer.say("lds", *on_attributors(judged))
        if bank := self.results.get("retrain"):
            self.writer.charts("retrain")
            if not judged:
                self.writer.say("retrain", f"The bank holds {bank['models']:,} models.")
        if "fit" in stages:
            self.writer.charts("loss")
        figures = {f"lds/{name}": result["mean"] for name, result in judged.items()}
        # HParams begins with the first few scalars in the order of their tags.
        figures |= {f"1_results/{name}": value for name, value in main_figures(self.results).items()}
        self.writer.hyperparameters(hparams(self.settings), figures)
        for callback in self._callbacks:
            for card in callback.cards if isinstance(callback, Monitor | BehaviorMonitor | LabelMonitor) else ():
                self.writer.card.adopt(card)
        self.writer.flush()


def _relocatable(node: Any, folder: Path) -> Any:
    if isinstance(node, dict):
        return {key: _relocatable(value, folder) for key, value in node.items()}
    inside = isinstance(node, str) and Path(node).is_relative_to(folder)
    return "${output_dir}" + node.removeprefix(str(folder)) if inside else node
