"""Each private name of another library still does what we take it to do."""

from datetime import timedelta

import pytest
import pytorch_lightning
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from loky import process_executor
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import BatchSampler
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import scalar
from torchmetrics import SumMetric

from lit_attrib import compat
from tests.toys import QUIET, Blobs, Toy, loader, trained


def test_patched_members_are_put_back_even_after_an_error():
    layer = nn.Linear(1, 1)
    with pytest.raises(KeyError), compat.patched(layer, in_features=2, forward=str):
        assert (layer.in_features, layer(3)) == (2, "3")
        raise KeyError
    assert layer.in_features == 1 and "forward" not in vars(layer)


def test_what_a_fit_leaves_behind():
    module, data, callback = Toy(), Blobs(), Callback()
    assert (compat.trainer_of(module), compat.trainer_of(data), compat.was_attached(callback)) == (None, None, False)
    trainer = trained(module, data, 1, callbacks=[callback]).trainer
    assert compat.trainer_of(module) is compat.trainer_of(data) is trainer and compat.datamodule_of(trainer) is data
    assert compat.callbacks_of(trainer) == [callback] and compat.was_attached(callback)


def test_a_trainers_settings():
    trainer, environment = Trainer(val_check_interval=timedelta(hours=1), **QUIET), LightningEnvironment()
    compat.set_root_dir(trainer, "/elsewhere")
    compat.set_progress(trainer, epoch=3, step=17)
    compat.set_cluster_environment(trainer, environment)
    compat.validate_by_epoch_if_timed(trainer)
    assert (trainer.default_root_dir, trainer.current_epoch, trainer.global_step) == ("/elsewhere", 3, 17)
    assert trainer.val_check_interval == 1.0 and trainer._accelerator_connector.cluster_environment is environment
    assert compat.steps_between_checkpoints(ModelCheckpoint(every_n_train_steps=7)) == 7


@pytest.mark.parametrize("kind", [Trainer, pytorch_lightning.Trainer])
def test_hardware_options_are_edited_only_inside_the_block(kind):
    with compat.trainer_options_edited(lambda options: options | {"precision": "64-true"}):
        assert kind(**QUIET).precision == "64-true"
    assert kind(**QUIET).precision == "32-true"


def test_logged_values_are_seen_during_a_pass():
    seen = []

    class Looking(Callback):
        def on_validation_batch_end(self, trainer, *_):
            seen.extend(result.meta.name for result in compat.logged_results(trainer))

    Trainer(callbacks=[Looking()], **QUIET).validate(Toy(), loader(8), verbose=False)
    (metric := SumMetric()).update(2.0)
    assert seen == ["val_loss"] and compat.computed_locally(metric) == 2


def test_the_parts_of_a_schedule():
    optimizer = Toy().configure_optimizers()
    parts = [lr_scheduler.ConstantLR(optimizer), lr_scheduler.StepLR(optimizer, 1)]
    assert compat.parts_of_schedule(lr_scheduler.SequentialLR(optimizer, parts, [4])) == (parts, [4])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiled_layers():
    layer = nn.Linear(1, 1)
    wrapped = torch.compile(layer, backend="eager")
    assert compat.is_compiled(wrapped) and not compat.is_compiled(layer)
    assert list(compat.weights_by_name(wrapped.state_dict())) == ["weight", "bias"]
    layer.compile(backend="eager")
    assert compat.is_compiled(layer)


@pytest.mark.parametrize(
    "register", ["register_hook", "register_post_accumulate_grad_hook", "register_full_backward_hook"]
)
def test_backward_hooks(register):
    owner = nn.Linear(1, 1) if "full" in register else nn.Linear(1, 1).weight
    assert not compat.has_backward_hooks(owner)
    getattr(owner, register)(print)
    assert compat.has_backward_hooks(owner)


def test_layers_and_tensors():
    layer, images = nn.Conv2d(1, 1, 1), torch.ones(1, 1, 2, 2)
    expected, edits = 2 * layer(images), compat.edit_count(images)
    compat.replace_convolution(layer, lambda original, *tensors: 2 * original(*tensors))
    assert torch.equal(layer(images), expected) and compat.edit_count(images.add_(1)) > edits
    parameters, buffers = compat.tensor_tables(nn.BatchNorm1d(1))
    assert list(parameters) == ["weight", "bias"] and "running_mean" in buffers

    class Refusing(torch.Tensor):
        __torch_function__ = classmethod(lambda *_: NotImplemented)

    assert compat.call_plainly(torch.sum, images.as_subclass(Refusing)) == 8


def test_batches():
    leaves, rebuild = compat.flatten({"a": [1, 2], "b": 3})
    assert rebuild([-leaf for leaf in leaves]) == {"a": [-1, -2], "b": -3}
    compat.with_batch_sampler(batches := loader(), BatchSampler(range(6), 2, False))
    assert [len(labels) for _, labels in batches] == [2, 2, 2]


def test_a_summary_reaches_the_event_file(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        compat.add_summary(writer, scalar("our_tag", 1.0))
    assert b"our_tag" in next(tmp_path.iterdir()).read_bytes()


def test_shortened_epochs_still_validate():
    class Short(Callback):
        validations = 0

        def on_train_start(self, trainer, module):
            compat.shorten_epochs(trainer, 2)

        def on_validation_end(self, trainer, module):
            self.validations += not trainer.sanity_checking

    assert trained(Toy(), Blobs(), 3, callbacks=[short := Short()]).trainer.global_step == 6
    assert short.validations == 3


def test_a_dispatch_mode_stands_in_for_operations():
    ones = torch.ones(2)
    with compat.dispatch_mode(lambda operation, args, kwargs: 10 * operation(*args, **kwargs)):
        total = ones + ones
    assert total.tolist() == [20, 20]


def test_lokys_limit_on_growth_is_lifted(monkeypatch):
    monkeypatch.setattr("loky.process_executor._MAX_MEMORY_LEAK_SIZE", 1)  # which fails if the name is gone
    compat.allow_worker_to_grow()
    assert process_executor._MAX_MEMORY_LEAK_SIZE > 2**60
