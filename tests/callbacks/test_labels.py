"""LabelMonitor, in real fits."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from sklearn.metrics import average_precision_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset, default_collate

from lit_attrib import ConfusionMonitor, Edits, LabelMonitor
from lit_attrib.exceptions import InputError
from tests.causes.planted import Learner, planted
from tests.toys import QUIET

DATA = planted()


class Noisy(Learner):
    """Draws random numbers, and has Lightning set its loader up early, as schedules do."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Dropout(0.1), self.net)

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


def fit(*callbacks, make_module=Noisy, data=None, validation=None, resume=None, **options):
    torch.manual_seed(0)
    module, trainer = make_module(), Trainer(callbacks=list(callbacks), **QUIET | {"max_epochs": 8} | options)
    trainer.fit(module, data or DataLoader(DATA, 50, shuffle=True), validation, ckpt_path=resume)
    assert not {"training_step", "process_dataloader"} & vars(trainer.strategy).keys()
    return module


def test_it_finds_planted_errors_and_leaves_training_as_it_was():
    monitor, logger, validation = LabelMonitor(), TensorBoardLogger("logs"), DataLoader(planted(150, 9, seed=1), 150)
    watched, after = fit(monitor, validation=validation, logger=logger), torch.rand(1)
    torch.testing.assert_close(watched.state_dict(), fit(validation=validation).state_dict(), atol=0, rtol=0)
    assert torch.rand(1) == after
    frame, evaluated = monitor.edits.frame, monitor.validation_edits.frame
    assert average_precision_score(frame["index"] < 48, frame["p_wrong"]) > 0.9
    assert len(monitor.edits.dropped) > 24 and np.mean(np.array(monitor.edits.dropped) < 48) > 0.9
    assert frame["label_name"][0] in DATA.classes
    assert average_precision_score(evaluated["index"] < 9, evaluated["p_wrong"]) > 0.7 and set(evaluated["action"]) == {
        "keep"
    }
    assert len(Edits.load(Path(logger.log_dir, "labels/train_step40")).apply(DATA)) == 240 - len(monitor.edits.dropped)
    assert {"train_curation/suspects", "val_curation/suspects"} <= set(
        EventAccumulator(logger.log_dir).Reload().Tags()["images"]
    )


def test_an_ignored_label_is_not_judged_even_as_a_byte(no_pictures):
    class Ignoring(Learner):
        def training_step(self, batch, batch_idx):
            return -(self(batch[0]).log_softmax(1) * (batch[1][:, None] == torch.arange(3))).sum(1).mean()

    labels = DATA.tensors[1].byte().masked_fill(torch.arange(240) >= 200, 255)
    monitor = LabelMonitor(ignore_index=255, extract=lambda module, batch, output: (module(batch[0]), batch[1]))
    fit(monitor, make_module=Ignoring, data=DataLoader(TensorDataset(DATA.tensors[0], labels), 50), max_epochs=2)
    assert sorted(monitor.edits.frame.dropna(subset="p_wrong")["index"]) == list(range(200))


class Numbered(Learner):
    """Its batches also have each sample's index, so it can keep the mean that the monitor should arrive at."""

    def __init__(self):
        super().__init__()
        self.sums = torch.zeros(240, 4)  # no buffer, which the first rank would overwrite on the others

    def on_save_checkpoint(self, checkpoint):
        checkpoint["sums"] = self.sums

    def on_load_checkpoint(self, checkpoint):
        self.sums = checkpoint["sums"]

    def training_step(self, batch, batch_idx):
        log_p = self(batch[0]).log_softmax(1)
        self.sums.index_add_(0, batch[2], F.pad(log_p.detach(), (0, 1), value=1) / (self.current_epoch + 4))
        return F.nll_loss(log_p, batch[1])


def assert_same_means(monitor, sums):
    state = monitor.state_dict()
    seen = sums[:, 3] > 0
    torch.testing.assert_close(
        state["means"][seen, :, 0], (sums / sums[:, 3:]).gather(1, state["classes"].long())[seen]
    )
    assert torch.equal(state["weights"][:, 0] > 0, seen) and not state["unsteady"].any()


NUMBERED = TensorDataset(*DATA.tensors, torch.arange(240))


@pytest.mark.filterwarnings("ignore:Be aware that", "ignore:You're resuming from a checkpoint that ended before")
@pytest.mark.parametrize("step", [5, 7])
def test_each_visit_counts_for_its_own_sample_also_across_a_resume(step, no_pictures):
    sampler = torch.utils.data.RandomSampler(NUMBERED, replacement=True)
    options = {"make_module": Numbered, "data": DataLoader(NUMBERED, 50, sampler=sampler), "max_epochs": 3}
    saver = ModelCheckpoint("saved", "{step}", every_n_train_steps=step, save_top_k=-1)
    fit(LabelMonitor(), saver, enable_checkpointing=True, **options)
    monitor = LabelMonitor()
    others = [ConfusionMonitor(), LabelMonitor(name="other")]
    assert_same_means(monitor, fit(others[0], monitor, others[1], resume=f"saved/step={step}.ckpt", **options).sums)


class Compiled(Learner):
    def __init__(self):
        super().__init__()
        self.runs = []
        self.net = torch.compile(
            self.net, backend=lambda graph, _: lambda *inputs: self.runs.append(1) or graph(*inputs)
        )


def test_compiled_layers_stay_compiled_and_an_interrupted_fit_has_edits(no_pictures):
    class Failing(Callback):
        def on_train_epoch_start(self, trainer, module):
            assert len(module.runs) < 15

    monitor = LabelMonitor(policy="relabel")
    with pytest.raises(AssertionError, match="15"):
        fit(monitor, Failing(), make_module=Compiled)
    assert np.mean([label == index % 3 for index, label in monitor.edits.relabelled.items()]) > 0.8


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([DataLoader(DATA, 50)] * 2, "one training DataLoader"),
        (
            DataLoader(DATA, 50, collate_fn=lambda rows: default_collate(sorted(rows, key=lambda row: row[0][0]))),
            "reorders",
        ),
    ],
)
def test_rows_that_cannot_be_named_are_refused_at_once(data, message):
    with pytest.raises(InputError, match=message):
        fit(LabelMonitor(), data=data)
