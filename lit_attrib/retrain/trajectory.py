"""The path that the average subset fit takes through its weights."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy

from lit_attrib.capture.callback import Callback
from lit_attrib.compat import weights_by_name
from lit_attrib.retrain.designs import Design
from lit_attrib.retrain.engines.plain import HistoryRecorder, PlainEngine
from lit_attrib.storage.bank import Fit
from lit_attrib.tasks import widened


class Segment(NamedTuple):
    weights: dict[str, Tensor]  # their mean over its steps
    step_size_sum: float


def trajectory(
    engine: PlainEngine, design: Design, run: int, segments: int, device: torch.device, *, centred: bool
) -> list[Segment]:
    """The segments of one SGD fit that gets a new subset in each epoch.

    A `centred` fit starts from the mean of the random initial weights, 0. Only a convex model can learn from there.
    """
    fit = design.assignment(Fit(0, run))
    other = weights_by_name(engine.module(design.assignment(Fit(1, run))).state_dict()) if centred else {}
    recorder, module = engine.recorder(fit), engine.module(fit)
    for name, weight in weights_by_name(dict(module.named_parameters())).items():
        if name in other and weight.requires_grad and not is_lazy(weight) and not torch.equal(weight, other[name]):
            weight.detach().zero_()
    averager = _Averager(recorder, segments)
    engine.run(engine.trainer(device, [recorder, averager]), module, _Redrawn(engine, design, run, device))
    like = module.state_dict()
    return [
        Segment({name: weight.to(like[name].dtype).to(like[name].device) for name, weight in weights.items()}, steps)
        for weights, steps in averager.segments.values()
    ]


class _Averager(Callback):
    """Segment k of K ends after (k / K)^2 of the steps, because the weights change fastest at first."""

    def __init__(self, recorder: HistoryRecorder, segments: int) -> None:
        self._recorder, self._count, self._counted = recorder, segments, 0.0
        self.segments: dict[int, Segment] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._live, self._steps = pl_module.state_dict(), max(1, trainer.estimated_stepping_batches)
        self._moving = {
            name
            for name, p in pl_module.state_dict(keep_vars=True).items()
            if p.is_floating_point() and (p.requires_grad or not isinstance(p, torch.nn.Parameter))
        }

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step = (self._recorder.step_size_sum or 0) - self._counted
        if step <= 0:  # gradients are accumulating
            return
        self._counted += step
        number = min(int(self._count * ((trainer.global_step - 1) / self._steps) ** 0.5), self._count - 1)
        if number not in self.segments:
            start = self._live | {name: widened(self._live[name]).clone() for name in self._moving}
            self.segments[number] = Segment(start, 0.0)
        weights, steps = self.segments[number]
        for name in self._moving:
            weights[name].lerp_(widened(self._live[name]), step / (steps + step))
        self.segments[number] = Segment(weights, steps + step)


class _Redrawn:
    """In each epoch, the loader of another subset."""

    def __init__(self, engine: PlainEngine, design: Design, run: int, device: torch.device) -> None:
        self._loaders = (engine.loader(design.assignment(Fit(subset, run)), device) for subset in count())
        first = next(self._loaders)
        self.dataset, self.batch_size, self._length = first.dataset, first.batch_size, len(first)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        yield from next(self._loaders)
