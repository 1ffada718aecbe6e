"""The backward pass through a recorded fit.

From the last checkpoint to the first, the steps after a checkpoint are taken again and kept, and then differentiated in
reverse. So about 2 sqrt(steps) states are in memory at a time, and only one batch's graph.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from lit_attrib import compat
from lit_attrib.capture import hooks
from lit_attrib.exceptions import one_line
from lit_attrib.isolation import do_nothing, private_copy, seed_all
from lit_attrib.retrain.loader import Epoch
from lit_attrib.retrain.replay.optimizers import Update, reverse_update
from lit_attrib.retrain.replay.tape import Checkpoint, NotReplayable, Step, TakenBatch, Tape, cloned
from lit_attrib.retrain.replay.weighting import WeightedRows
from lit_attrib.samples.batches import tensors_in

# How far repeated steps may end from the fit's, as a share of the way that they went. A GPU's sums vary a little.
_TOLERANCE = 0.02


class _Repeated(NamedTuple):
    """A step that was taken again."""

    number: int
    contents: list[Any]  # of its batches
    buffers: list[list[Tensor]]  # before each batch
    gradients: dict[Tensor, Tensor]  # before clipping
    updates: dict[Tensor, Update]


class Reversal:
    """Turns the derivatives of some targets in a fit's final weights into derivatives in its samples' weights."""

    def __init__(self, tape: Tape, *, smoothed: bool = False) -> None:
        self._smoothed = smoothed
        self._tape, self._module, self._optimizer = tape, tape.module, tape.optimizer
        named = compat.weights_by_name(dict(self._module.named_parameters()))
        self._names = {weight: name for name, weight in named.items()}
        self._transfer = hooks.batch_transfer(self._module, compat.datamodule_of(tape.trainer))
        self._is_mean: bool | None = None
        self._lists = [(one, len(one)) for one in vars(self._module).values() if isinstance(one, list)]
        hooks.enter_stage(tape.trainer, "fit")
        compat.patch(self._module, log=do_nothing, log_dict=do_nothing, print=do_nothing)

    @property
    def trained(self) -> list[str]:
        """The names of the weights that the fit has changed."""
        return [self._names[weight] for weight in self._tape.initial]

    def scores(self, adjoints: Mapping[str, Tensor], on_step: Callable[[], None] = do_nothing) -> Tensor:
        """(rows, targets), from `adjoints` of weights and running statistics by name, each (targets, its shape)."""
        tape, count = self._tape, len(next(iter(adjoints.values())))
        self._of_weights = {weight: weight.new_zeros(count, *weight.shape) for weight in tape.initial}
        for weight, adjoint in self._of_weights.items():
            adjoint.copy_(adjoints.get(self._names[weight], adjoint))
        self._of_state: dict[Tensor, dict[str, Tensor]] = {weight: {} for weight in tape.initial}
        self._of_buffers = [
            adjoints[name].to(buffer, copy=True) if name in adjoints else None
            for name, buffer in zip(tape.buffer_names, tape.buffers(), strict=True)
        ]
        self._scores = torch.zeros(len(tape.engine.data.sampling.rows), count, dtype=torch.float64)
        starts = [start for start in sorted(tape.checkpoints) if start < len(tape.steps)]
        end = {weight: tape.final.get(self._names[weight], weight) for weight in tape.initial}
        with _second_derivatives(), tape.engine.data.left_as_it_was():
            for start, stop in reversed(list(pairwise([*starts, len(tape.steps)]))):
                begin = self._restore(tape.checkpoints[start])
                segment = list(self._repeat(start, stop))
                _require_same_course(begin, end, stop)
                while segment:
                    self._reverse(segment.pop())
                    on_step()
                end = begin
        return self._scores

    @torch.no_grad()
    def _restore(self, checkpoint: Checkpoint) -> dict[Tensor, Tensor]:
        weights = self._tape.initial | checkpoint.weights
        for weight, value in weights.items():
            weight.copy_(value)
        self._optimizer.state.clear()
        self._optimizer.state.update({weight: cloned(state) for weight, state in checkpoint.state.items()})
        self._put_buffers(checkpoint.buffers)
        return weights

    def _repeat(self, start: int, stop: int) -> Iterator[_Repeated]:
        tape, state = self._tape, self._optimizer.state
        contents = self._read([batch for step in tape.steps[start:stop] for batch in step.batches])
        for number, step in enumerate(tape.steps[start:stop], start):
            own, buffers = [next(contents) for _ in step.batches], []
            for weight in tape.initial:
                weight.grad = None
            for batch, content in zip(step.batches, own, strict=True):
                buffers.append([buffer.detach().clone() for buffer in tape.buffers()])
                # A step or a transfer hook may edit its batch, which is needed once more.
                if (loss := self._loss(number, batch, self._prepared(batch, private_copy(content)))) is not None:
                    loss.backward(inputs=[weight for weight in tape.initial if weight.requires_grad])
            options = {weight: group for group in step.groups for weight in group["params"] if weight.grad is not None}
            gradients = {weight: weight.grad for weight in options}
            if step.clipping is not None and gradients:
                for weight, clipped in zip(gradients, step.clipping.apply(list(gradients.values())), strict=True):
                    weight.grad = clipped
            before = {
                weight: (weight.detach().clone(), weight.grad.to_dense(), not state.get(weight)) for weight in options
            }
            self._optimizer.param_groups = step.groups
            self._optimizer.step()
            keeps_state = type(self._optimizer) is not torch.optim.SGD  # whose step is linear in its momentum
            updates = {
                weight: Update(value, gradient, cloned(state[weight]) if keeps_state else {}, options[weight], is_first)
                for weight, (value, gradient, is_first) in before.items()
            }
            yield _Repeated(number, own, buffers, gradients, updates)

    def _reverse(self, repeated: _Repeated) -> None:
        step: Step = self._tape.steps[repeated.number]
        weights, of_gradients = list(repeated.updates), []
        with torch.no_grad():
            for weight, update in repeated.updates.items():
                weight.copy_(update.weight)
                adjoints = self._of_weights[weight], self._of_state[weight]
                of_gradients.append(reverse_update(type(self._optimizer), update, *adjoints, smoothed=self._smoothed))
            if step.clipping is not None and weights:
                of_gradients = step.clipping.reverse(list(repeated.gradients.values()), of_gradients)
        for batch, content, buffers in reversed(
            list(zip(step.batches, repeated.contents, repeated.buffers, strict=True))
        ):
            self._put_buffers(buffers)
            if weights:
                self._reverse_batch(repeated.number, batch, content, weights, of_gradients)

    def _reverse_batch(
        self, number: int, batch: TakenBatch, content: Any, weights: list[Tensor], of_gradients: list[Tensor]
    ) -> None:
        members = batch.epoch.members[batch.number]
        members = members[members >= 0]
        if self._is_mean is None:
            self._is_mean = self._takes_a_mean(number, batch, weights)
        places = {id(buffer): place for place, buffer in enumerate(self._tape.buffers())}
        loss, watch = self._weighted_loss(number, batch, content, len(members))
        if loss is None:
            return
        with watch.scaling(loss, is_mean=bool(self._is_mean)):
            gradients = torch.autograd.grad(loss, weights, create_graph=True, allow_unused=True)
        pairs = [
            (gradient, adjoint)
            for gradient, adjoint in zip(gradients, of_gradients, strict=True)
            if gradient is not None and gradient.requires_grad
        ]
        for buffer, momentum, value in reversed(watch.statistics):
            if id(buffer) in places and (adjoint := self._of_buffers[places[id(buffer)]]) is not None:
                pairs.append((value, momentum * adjoint))
                adjoint.mul_(1 - momentum)
        outputs, of_rows = [output for output, _ in pairs], []
        for target in range(self._scores.shape[1] if pairs else 0):
            directions = [adjoint[target] for _, adjoint in pairs]
            own, *rest = torch.autograd.grad(
                outputs, [watch.weights, *self._of_weights], directions, retain_graph=True, allow_unused=True
            )
            of_rows.append(torch.zeros_like(watch.weights) if own is None else own)
            for weight, adjoint in zip(self._of_weights, rest, strict=True):
                if adjoint is not None:
                    self._of_weights[weight][target].add_(adjoint)
        if of_rows:
            self._scores.index_add_(0, members, torch.stack(of_rows, dim=1).cpu().double())

    def _takes_a_mean(self, number: int, batch: TakenBatch, weights: list[Tensor]) -> bool | None:
        """Whether a row's gradient halves when each row is there twice. None if this batch cannot tell."""
        members, view, pairing = batch.epoch
        assert pairing is not None
        rows, pulls = (members[batch.number] >= 0).nonzero()[:, 0], []
        buffers = [buffer.detach().clone() for buffer in self._tape.buffers()]
        for places in (rows, rows.repeat(2)):
            epoch = Epoch(members[:, places], view, pairing._replace(keys=pairing.keys[:, places]))
            other = batch._replace(epoch=epoch)
            loss, watch = self._weighted_loss(number, other, next(self._read([other])), len(places))
            self._put_buffers(buffers)
            if loss is None:
                return None
            with watch.scaling(loss, is_mean=False) as gradients:
                torch.autograd.grad(loss, weights, allow_unused=True)
            if not gradients:
                raise NotReplayable("no tensor with a row for each sample of the batch leads to its loss")
            pulls.append(sum(float(gradient.abs().sum()) for gradient in gradients))
        return pulls[1] < 1.5 * pulls[0] if pulls[0] else None

    def _weighted_loss(
        self, number: int, batch: TakenBatch, content: Any, rows: int
    ) -> tuple[Tensor | None, WeightedRows]:
        like = next(iter(self._tape.initial))
        row_weights = like.new_ones(rows, dtype=torch.promote_types(like.dtype, torch.float32)).requires_grad_()
        content = self._prepared(batch, content)
        for weight in self._tape.initial:  # one that a hook has frozen by now still shapes the others' gradients
            weight.requires_grad_()
        watch = WeightedRows(tensors_in(content), row_weights)
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
            return self._loss(number, batch, content, watch), watch

    def _prepared(self, batch: TakenBatch, content: Any) -> Any:
        assert batch.epoch.pairing is not None
        for weight, trainable in zip(self._tape.weights, batch.settings.trainable, strict=True):
            weight.requires_grad_(trainable)
        for layer, attributes in zip(self._tape.layers, batch.settings.attributes, strict=True):
            compat.patch(layer, **attributes)
        seed_all(batch.epoch.pairing.seeds[batch.number] ^ 1)
        return self._transfer(self._tape.trainer.precision_plugin.convert_input(content))

    def _loss(
        self, number: int, batch: TakenBatch, content: Any, watch: AbstractContextManager[Any] | None = None
    ) -> Tensor | None:
        tape = self._tape
        tape.loader.epoch, self._optimizer.param_groups = batch.epoch, tape.steps[number].groups
        compat.set_progress(tape.trainer, epoch=batch.current_epoch, step=number)
        with tape.trainer.precision_plugin.train_step_context(), watch or nullcontext():
            output = tape.training_step(content, batch.number)
        for kept, length in self._lists:  # outputs that the step keeps for the epoch's end would hold their graphs
            del kept[length:]
        loss = output.get("loss") if isinstance(output, Mapping) else output
        return None if loss is None else loss.reshape(()) / batch.divisor

    def _read(self, batches: Sequence[TakenBatch]) -> Iterator[Any]:
        for _, group in groupby(batches, lambda batch: id(batch.epoch)):
            own = list(group)
            epoch = own[0].epoch
            yield from self._tape.loader.batches(Epoch(epoch.members[[batch.number for batch in own]], epoch.view))

    def _put_buffers(self, buffers: Sequence[Tensor]) -> None:
        for (table, name), buffer in zip(self._tape.buffer_slots, buffers, strict=True):
            table[name] = buffer.clone()


def _require_same_course(begin: Mapping[Tensor, Tensor], end: Mapping[Tensor, Tensor], steps: int) -> None:
    """The weights now are those after repeating the steps from `begin`, and the fit had reached `end`."""

    def distance(others: Mapping[Tensor, Tensor]) -> Tensor:
        return torch.stack([(weight.detach() - others[weight].to(weight)).norm() for weight in begin]).norm()

    if not distance(end) <= _TOLERANCE * distance(begin):
        raise NotReplayable(
            f"its steps, taken again up to step {steps}, lead to other weights. A hook or a callback changes weights, "
            "gradients or data, as weight averaging does, or training has diverged"
        )


@contextmanager
def _second_derivatives() -> Iterator[None]:
    try:
        with torch.enable_grad(), torch.compiler.set_stance("force_eager"):
            yield
    except (RuntimeError, NotImplementedError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise NotReplayable(f"its step cannot be differentiated twice ({one_line(error)})") from error
