"""Measuring a subset fit as it runs."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lit_attrib.capture.callback import Callback
from lit_attrib.isolation import seed_all
from lit_attrib.storage.bank import History


class HistoryRecorder(Callback):
    """Seeds the training's own randomness, and keeps each epoch's loss and the sum of the step sizes."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._step_losses: list[Tensor] = []
        self._epoch_losses: list[Tensor] = []
        self.step_size_sum: float | None = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Only now, because a factory or a setup hook may have seeded everything with one constant.
        seed_all(self._seed)

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if self.step_size_sum is not None and isinstance(optimizer, torch.optim.SGD):
            group = optimizer.param_groups[0]
            self.step_size_sum += float(group["lr"]) * (1 - group["dampening"]) / max(1 - group["momentum"], 1e-6)
        else:
            self.step_size_sum = None

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        if "losses_of_stack" in outputs:
            self._step_losses.append(outputs["losses_of_stack"])
        elif isinstance(loss := outputs.get("loss"), Tensor):
            # Lightning has divided it by the number of accumulated batches.
            self._step_losses.append(loss.detach().reshape(-1)[:1] * trainer.accumulate_grad_batches)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._step_losses:
            self._epoch_losses.append(torch.stack(self._step_losses).double().mean(dim=0).cpu())
            self._step_losses.clear()

    def history(self, copy: int = 0, stack: int = 1) -> History:
        return History([float(losses[copy]) for losses in self._epoch_losses], self.step_size_sum or None, stack)
