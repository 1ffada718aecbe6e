"""Everything that we need of other libraries beyond their public names.

A release of Lightning, torch or torchmetrics may change any of these, so each has a test in tests/test_compat.py.
Nothing heavy is imported here, because code that needs no torch uses this file too.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType
from typing import Any

_ABSENT = object()


def patch(owner: object, **members: Any) -> None:
    """Give one object of ours other members. `setattr` would register a module, or run a property or a guard."""
    vars(owner).update(members)


@contextmanager
def patched(owner: object, **members: Any) -> Iterator[None]:
    """The same for an object of the user's, which gets its own members back afterwards."""
    own = vars(owner)
    before = {name: own.get(name, _ABSENT) for name in members}
    patch(owner, **members)
    try:
        yield
    finally:
        for name, member in before.items():
            own.pop(name, None)
            if member is not _ABSENT:
                own[name] = member


def callbacks_of(trainer: Any) -> list[Any]:
    """The Trainer's own list, which its type does not declare."""
    return trainer.callbacks


def datamodule_of(trainer: Any) -> Any:
    return getattr(trainer, "datamodule", None)


def trainer_of(owner: Any) -> Any:
    """The Trainer that last ran a module or a datamodule, or None. A module's own property raises instead."""
    return vars(owner).get("_trainer", vars(owner).get("trainer"))


def was_attached(callback: Any) -> bool:
    """Whether a Trainer has run this callback. It leaves its module's `log` on each."""
    return "log" in vars(callback)


def set_root_dir(trainer: Any, folder: str) -> None:
    trainer._default_root_dir = folder


def set_cluster_environment(trainer: Any, environment: Any) -> None:
    trainer._accelerator_connector.cluster_environment = environment


def set_progress(trainer: Any, *, epoch: int, step: int) -> None:
    """Set what `current_epoch` and `global_step` answer."""
    loop = trainer.fit_loop
    loop.epoch_progress.current.processed = loop.epoch_progress.current.completed = epoch
    loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = step


def shorten_epochs(trainer: Any, batches: int) -> None:
    """In a fit that has begun, end each epoch after so many batches, with its validation and its schedules."""
    trainer.fit_loop.max_batches = trainer.val_check_batch = min(batches, trainer.fit_loop.max_batches)


def validate_by_epoch_if_timed(trainer: Any) -> None:
    """Replace a `val_check_interval` that is a duration by one validation in each epoch."""
    if getattr(trainer, "_val_check_time_interval", None) is not None:
        patch(trainer, _val_check_time_interval=None, val_check_interval=1.0)
        trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch or 1


@contextmanager
def trainer_options_edited(edit: Callable[[dict[str, Any]], dict[str, Any]]) -> Iterator[None]:
    """Pass the hardware options of any Trainer that is built in the block through `edit`, however it is called."""
    with ExitStack() as undo:
        for namespace in ("lightning.pytorch", "pytorch_lightning"):
            home = importlib.import_module(f"{namespace}.trainer.trainer")
            connector = home._AcceleratorConnector
            edited = partial(lambda connector, **options: connector(**edit(options)), connector)
            undo.enter_context(patched(home, _AcceleratorConnector=edited))
        yield


def allow_worker_to_grow() -> None:
    """loky takes 300 MB of growth for a leak and replaces its worker, but a fit's activations are often more."""
    importlib.import_module("loky.process_executor")._MAX_MEMORY_LEAK_SIZE = float("inf")  # type: ignore[attr-defined]


def steps_between_checkpoints(checkpoint_callback: Any) -> int:
    return checkpoint_callback._every_n_train_steps


def logged_results(trainer: Any) -> list[Any]:
    """What the steps of the running loop have logged so far. Lightning publishes it only once the epoch has ended."""
    return list((trainer._results or {}).values())


def computed_locally(metric: Any) -> Any:
    """A torchmetrics object's value on this rank alone."""
    metric = metric.clone()
    metric.sync_on_compute = metric._to_sync = False
    return metric.compute()


def parts_of_schedule(scheduler: Any) -> tuple[list[Any], list[int] | None]:
    """The schedules that a SequentialLR or a ChainedScheduler consists of, and the steps at which they change."""
    return getattr(scheduler, "_schedulers", []), getattr(scheduler, "_milestones", None)


def is_compiled(layer: Any) -> bool:
    return hasattr(layer, "_orig_mod") or layer._compiled_call_impl is not None


def has_compiled_steps(module: Any) -> bool:
    """Whether `torch.compile` was given the whole LightningModule."""
    return getattr(module, "_compiler_ctx", None) is not None


def uncompiled_name(name: str) -> str:
    """The name of a weight or a layer, without the prefix that `torch.compile` adds."""
    return name.replace("_orig_mod.", "")


def weights_by_name(state: Mapping[str, Any]) -> dict[str, Any]:
    return {uncompiled_name(name): value for name, value in state.items()}


def tensor_tables(layer: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The dicts in which a layer keeps its own parameters and buffers. Any tensor can be put there."""
    return layer._parameters, layer._buffers


def has_backward_hooks(owner: Any) -> bool:
    """Whether anything was registered to run on the gradient of this tensor or layer."""
    names = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
    return any(getattr(owner, name, None) for name in names)


def replace_convolution(layer: Any, convolve: Callable[..., Any]) -> None:
    """Have `layer` call `convolve(original, input, weight, bias)`, where `original` takes the other three."""
    original = layer._conv_forward
    patch(layer, _conv_forward=lambda *tensors: convolve(original, *tensors))


def attention_calling(**functions: Callable[..., Any]) -> Callable[..., Any]:
    """`multi_head_attention_forward` with these `functions` in place of torch's. No function mode sees its calls."""
    from torch.nn import functional

    own: Any = functional.multi_head_attention_forward
    return FunctionType(own.__code__, vars(functional) | functions, own.__name__, own.__defaults__)


def edit_count(tensor: Any) -> int:
    """A number that rises whenever the tensor is changed in place."""
    return tensor._version


def call_plainly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """From inside a tensor subclass's `__torch_function__`, call `function` without coming back there."""
    import torch

    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


def dispatch_mode(handle: Callable[[Any, Any, dict[str, Any]], Any]) -> Any:
    """A context in which `handle(operation, args, kwargs)` stands in for each of torch's lowest operations."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or the first operation would import the compiler, which takes seconds

        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(operation, args, kwargs or {})

    return Mode()


def flatten(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves of nested lists, tuples and dicts, and a function that puts other leaves in their places."""
    from torch.utils import _pytree

    leaves, structure = _pytree.tree_flatten(tree)
    return leaves, lambda others: _pytree.tree_unflatten(others, structure)


def with_batch_sampler(loader: Any, batch_sampler: Any) -> None:
    """Give a shallow copy of a DataLoader another batch sampler, and none of the original's persistent workers."""
    patch(loader, batch_sampler=batch_sampler, _iterator=None)


def with_dataset(loader: Any, dataset: Any) -> None:
    """The same for another dataset of the same length, which its samplers go on to draw from."""
    patch(loader, dataset=dataset, _iterator=None)


def add_summary(summary_writer: Any, summary: Any) -> None:
    summary_writer._get_file_writer().add_summary(summary)


def evaluate_from_the_start(trainer: Any) -> None:
    """Have the evaluation that is starting cover all its batches.

    After a checkpoint from inside a validation, Lightning starts the loader anew but counts the earlier batches as
    done, and so stops short.
    """
    loop = trainer._active_loop
    loop._data_fetcher.fetched -= loop.batch_progress.current.ready
    loop.batch_progress.reset_on_run()


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Keep a Ray instance that is started in the block off the network, though Ray has read its variables already."""
    constants = importlib.import_module("ray._private.ray_constants")
    with patched(constants, ENABLE_RAY_CLUSTER=False):
        yield


def set_final_states(jobs: list[Any], states: tuple[str, ...]) -> None:
    """Have submitit's jobs count as done only once they have a result, or a SLURM state that begins with one of these.

    Its own watcher takes any state that it does not know, such as SUSPENDED, for the end, and never asks again.
    """
    watcher = importlib.import_module("submitit.slurm.slurm").SlurmInfoWatcher()
    patch(watcher, is_done=lambda job_id, mode="standard": watcher.get_state(job_id, mode).upper().startswith(states))
    for job in jobs:
        job.watcher = watcher
