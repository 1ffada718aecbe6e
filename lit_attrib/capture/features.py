"""What a step's last layer saw of each sample."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.compat import uncompiled_name
from lit_attrib.samples.batches import input_of

WIDEST = 512  # numbers kept of a sample
INPUTS = "the inputs"
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True, eq=False)
class _Call:
    source: str
    features: Tensor  # (rows, width)
    width: int  # of the layer's output
    output: Tensor | None  # only if it is small enough to be logits


class FeatureTap:
    """Reads the penultimate features, the input of the layer that made the logits, from steps that someone else runs.

    Run each step inside `attached(module)`, then call `read`. The first batch settles the `source`, so that all batches
    are read alike and only that layer is hooked from then on. A model with no such layer gives its inputs.
    """

    def __init__(self) -> None:
        self.source: str | None = None
        self._calls: list[_Call] = []

    @contextmanager
    def attached(self, module: nn.Module) -> Iterator[None]:
        self._calls = []
        with ExitStack() as undo:
            for name, layer in module.named_modules():
                source = f"the input of {uncompiled_name(name)}"
                if isinstance(layer, _LAYERS) and self.source in (None, source):
                    undo.enter_context(layer.register_forward_hook(partial(self._note, source)))
            yield

    def read(self, logits: Tensor, batch: Any) -> Tensor | None:
        """Float32 (rows, at most `WIDEST`) on the CPU; None if nothing has a row for each row of `logits`."""
        calls, self._calls = [call for call in self._calls if len(call.features) == len(logits)], []
        head = max(reversed(calls), key=partial(_likeness, logits), default=None)
        self.source = self.source or (head.source if head else INPUTS)
        found = head.features if head else input_of(batch) if self.source == INPUTS else None
        # Other integers are tokens or categories, whose distances mean nothing.
        if not _is_dense(found) or not (found.is_floating_point() or found.dtype == torch.uint8):
            return None
        return _narrowed(found.reshape(len(found), -1)) if len(found) == len(logits) else None

    def _note(self, source: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if not (inputs and _is_dense(inputs[0]) and inputs[0].ndim > 1 and _is_dense(output)):
            return
        channels = -1 if isinstance(layer, nn.Linear) else 1
        seen = inputs[0].detach().movedim(channels, -1)
        # Pooled at once over positions, or the first batch would keep every layer's activations.
        pooled = seen.mean(dim=tuple(range(1, seen.ndim - 1))) if seen.ndim > 2 else seen
        self._calls.append(_Call(source, pooled, output.shape[channels], output if output.ndim == 2 else None))


def _likeness(logits: Tensor, call: _Call) -> tuple[bool, bool]:
    """Best is a layer whose output is the very logits, then one with as many columns."""
    made_them = call.output is not None and call.output.data_ptr() == logits.data_ptr()
    return made_them, call.width == (logits.shape[-1] if logits.ndim > 1 else 1)


def _is_dense(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested and value.numel() > 0


def _narrowed(features: Tensor) -> Tensor:
    """A count sketch: columns added up under fixed random signs, which keeps distances in expectation."""
    features = features.detach().float().nan_to_num(0, 0, 0)
    if (width := features.shape[1]) > WIDEST:
        signs = 2 * torch.randint(2, (width,), generator=torch.Generator().manual_seed(0), device="cpu") - 1
        features = F.pad(features * signs.to(features), (0, -width % WIDEST)).view(len(features), -1, WIDEST).sum(dim=1)
    return features.cpu()
