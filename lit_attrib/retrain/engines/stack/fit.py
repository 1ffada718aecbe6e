"""One Trainer fit that trains many copies of the user's module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lit_attrib.capture.callback import Callback
from lit_attrib.retrain.designs import Assignment
from lit_attrib.retrain.engines.plain import PlainEngine
from lit_attrib.retrain.engines.stack.loader import StackLoader
from lit_attrib.retrain.engines.stack.stacker import Stacker
from lit_attrib.retrain.engines.stack.validation import Validator
from lit_attrib.retrain.job import Trained
from lit_attrib.storage.bank import History
from lit_attrib.storage.recipe import PAIRED


class StackedFit:
    """Of `assignments`, whose `loaders` have equally many batches."""

    def __init__(
        self, engine: PlainEngine, assignments: Sequence[Assignment], loaders: Sequence[Any], *, trial: bool = False
    ) -> None:
        self._engine, self._assignments = engine, assignments
        self._loader, self._recorder = StackLoader(loaders, trial=trial), engine.recorder(assignments[0])
        self.stacker = Stacker(engine, assignments, trial=trial)
        parts = engine, assignments, self.stacker, self._loader, self._recorder
        self._validators = [Validator(*parts, trial=trial)] if engine.validate else []
        self.followers = [follower for validator in self._validators for follower in validator.followers]

    def run(self, device: torch.device, callbacks: Sequence[Callback] = ()) -> None:
        engine = replace(self._engine, best=False, validation=None)
        trainer = engine.trainer(device, [self.stacker, self._recorder, *self._validators, *callbacks])
        try:
            engine.run(trainer, engine.module(self._assignments[0]), self._loader)
        finally:
            for follower in self.followers:
                follower.close()

    def trained(self, device: torch.device) -> list[Trained]:
        draws = None if self.stacker.shares_draws or self._engine.data.draws else f"{device.type} stack"
        draws = PAIRED if self._assignments[0].paired else draws
        size, states = len(self._assignments), self.stacker.weights.state_dicts()
        if not self.followers:
            return [Trained(state, self._recorder.history(draws, copy, size)) for copy, state in enumerate(states)]
        frozen = {name: tensor for name, tensor in states[0].items() if name in self._engine.frozen}
        return [
            Trained((one.state or {}) | frozen, History(one.losses, one.step_size_sum or None, size, draws))
            for one in self.followers
        ]
