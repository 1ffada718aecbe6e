"""Modules and loaders as people write them, under a real Trainer."""

import copy
import pickle
from pathlib import Path

import pytest
import pytorch_lightning
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from lit_attrib import CalibrationMonitor, ConfusionMonitor, Diagnostics, PredictionTable, ThresholdStopping
from lit_attrib.exceptions import InputError
from tests.callbacks.helpers import Echo, no_loss, overconfident, read_csv, rows, validate
from tests.capture.test_real_modules import BATCHES, STYLES, X, batch_case, module_with, sorting_collate, sorting_step
from tests.capture.test_real_modules import Y as LABELS
from tests.toys import QUIET, Blobs, Toy, blobs, loader, make_loop, smooth_net

pytestmark = pytest.mark.usefixtures("no_pictures")
Z, Y = overconfident(24)
bce = F.binary_cross_entropy_with_logits


def table_of(data, module=None, trainer=None, **options):
    monitor = ConfusionMonitor(**options)
    validate(monitor, data, module, **trainer or {})
    return monitor.table


def assert_probabilities(table, logits):
    torch.testing.assert_close(table.logits.double().softmax(1), logits.detach().double().softmax(1), atol=1e-6, rtol=0)


@pytest.mark.parametrize("style", [name for name, methods in STYLES.items() if "validation_step" in methods])
def test_step_styles_with_one_forward_pass(style):
    module, calls = module_with(**STYLES[style]), []
    module.net[0].register_forward_hook(lambda *_: calls.append(1))
    table = table_of(loader(10, seed=1, batch_size=4, drop_last=False), module)
    assert len(calls) == 3 and table.labels.tolist() == LABELS.tolist()
    assert_probabilities(table, module.net(X))


@pytest.mark.parametrize("kind", BATCHES)
def test_batch_structures(kind):
    module, data = batch_case(kind, F.cross_entropy)
    assert_probabilities(table_of(data, module), module.net(X))


@pytest.mark.parametrize("with_labels", [True, False])
def test_a_hugging_face_model(with_labels):
    from transformers import BertConfig, BertForSequenceClassification

    def validation_step(self, batch, batch_idx):
        self.net(**(batch if with_labels else {"input_ids": batch["input_ids"]}))

    module = module_with(validation_step=validation_step)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
        "vocab_size": 9,
    }
    module.net, tokens = BertForSequenceClassification(BertConfig(num_labels=4, **sizes)), torch.randint(1, 9, (24, 6))
    table = table_of(DataLoader([{"input_ids": t, "labels": y} for t, y in zip(tokens, Y, strict=True)], 5), module)
    assert_probabilities(table, module.net.eval()(tokens).logits)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("whole", [True, False])
def test_compiled_modules_and_mixed_precision(whole):
    module = Toy()
    expected = module(X)
    if not whole:
        module.net = torch.compile(module.net, backend="eager", fullgraph=True)
    module = torch.compile(module, backend="eager") if whole else module
    validate([], loader(10, seed=1), module)  # compiled before we look
    table = table_of(loader(10, seed=1), module, {"precision": "bf16-mixed"})
    torch.testing.assert_close(table.logits, expected.detach(), atol=0.03, rtol=0)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}])
def test_shuffled_subsets_get_their_true_indices(options):
    dataset = Subset(Subset(TensorDataset(Z, Y), range(4, 24)), [9, 3, 0, 17, 5, 6, 12])
    monitor, data = ConfusionMonitor(), DataLoader(dataset, 2, shuffle=True, **options)
    for _ in range(2):
        validate(monitor, data)
        assert monitor.table.index.tolist() == list(range(7))
        assert monitor.table.source_index.tolist() == [13, 7, 4, 21, 9, 10, 16]
        assert torch.equal(monitor.table.logits, Z[monitor.table.source_index])
    assert type(data.batch_sampler).__name__ == "BatchSampler"


def test_a_stream_is_numbered_as_it_arrives_and_its_mistakes_are_saved():
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(Z, Y, strict=True)

    monitor = Diagnostics(per_class="all")
    validate(monitor, DataLoader(Stream(), 5))
    assert torch.equal(monitor.table.logits, Z) and monitor.table.index.tolist() == list(range(24))
    assert len(list(Path().rglob("*.npy"))) == (Z.argmax(1) != Y).sum()


def test_several_loaders_get_their_own_keys_and_one_can_be_skipped():
    found = validate(Diagnostics(), [rows(Z, Y), rows(Z[:5], Y[:5])])
    assert [found[f"val_classification/samples/dataloader_idx_{n}"] for n in (0, 1)] == [24, 5]
    outside = [rows(Z, Y + 50), rows(Z, Y)]
    assert validate(Diagnostics(dataloaders=[1]), outside, Echo(no_loss))["val_classification/samples"] == 24
    with pytest.raises(InputError, match=r"none of the model's classes.*dataloaders="):
        validate(Diagnostics(), outside, Echo(no_loss))


SEQUENCE_LOSSES = {
    "flattened": lambda z, y: F.cross_entropy(z.view(-1, 4), y.view(-1)),
    "transposed": lambda z, y: F.cross_entropy(z.transpose(1, 2), y),
    "masked": lambda z, y: F.cross_entropy(z[y >= 0], y[y >= 0]),
    "flattened and masked": lambda z, y: F.cross_entropy(z.flatten(0, 1)[y.flatten() >= 0], y[y >= 0]),
    "none": no_loss,
}


@pytest.mark.parametrize("loss", SEQUENCE_LOSSES)
def test_sequences(loss):
    labels = Y.view(6, 4).clone()
    labels[1, 2:] = -100
    table = table_of(rows(Z.view(6, 4, 4), labels, 4), Echo(SEQUENCE_LOSSES[loss]))
    assert len(table) == 22 and torch.equal(table.logits, Z.view(6, 4, 4)[table.index, table.position])
    assert torch.equal(table.labels, labels[table.index, table.position])


@pytest.mark.parametrize(
    "loss", [bce, lambda z, y: bce(z[:, 0], y[:, 0]), lambda z, y: F.binary_cross_entropy(z.sigmoid(), y), no_loss]
)
def test_one_logit_with_a_threshold(loss):
    z, y = Z[:, :1], (Y[:, None] == 0).double()
    monitor = Diagnostics(threshold=0.8, positive_class=True)
    found = validate(monitor, rows(z, y), Echo(loss))
    expected = sk.confusion_matrix(y, z.sigmoid() > 0.8)
    assert monitor.table.task == "binary" and monitor.matrix.tolist() == expected.tolist()
    assert (found["false_positives"], found["false_negatives"]) == (expected[0, 1], expected[1, 0])
    assert found["nll"] == pytest.approx(bce(z, y).item()) and found["positive_class_ece"] != found["ece"]
    assert sum(line["prediction"] == "1" for line in read_csv()) == expected[0, 1]


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: bce(z[~y.isnan()], y[~y.isnan()]),
        lambda z, y: bce(z, y.nan_to_num(), reduction="none") * y.isfinite(),
        no_loss,
    ],
)
def test_multi_label_with_missing_labels(loss):
    y = (Z + 3 * torch.randn(24, 4) > 0).double()
    y[::3, 1] = torch.nan
    monitor = Diagnostics()
    found = validate(monitor, rows(Z, y, 5), Echo(loss))
    columns = [(y[known, k], Z[known, k]) for k in range(4) for known in [y[:, k].isfinite()]]
    assert monitor.table.task == "multilabel"
    assert monitor.matrix.tolist() == [sk.confusion_matrix(t, z > 0).tolist() for t, z in columns]
    assert found["auroc"] == pytest.approx(sum(sk.roc_auc_score(t, z) for t, z in columns) / 4)
    assert found["f1"] == pytest.approx(sum(sk.f1_score(t, z > 0) for t, z in columns) / 4)
    assert found["nll"] == pytest.approx(sum(bce(z, t).item() for t, z in columns) / 4)
    assert len(read_csv()) == sum((t != (z > 0)).sum() for t, z in columns) and len(monitor.table.to_frame()) == 88


def test_several_heads():
    module = Echo(lambda z, y: F.cross_entropy(z, y) + bce(z[:, 0], (y == 0).double()))
    with pytest.raises(
        InputError, match=r"cross_entropy on \(16, 4\), binary_cross_entropy_with_logits on \(16,\).*name="
    ):
        validate(Diagnostics(), rows(Z, Y), module)
    kind = Diagnostics(name="kind", extract=lambda module, batch, output: batch)
    first = Diagnostics(name="first", extract=lambda module, batch, output: (batch[0][:, 0], batch[1] == 0))
    found = validate([kind, first], rows(Z, Y), module)
    assert found["val_kind_classification/accuracy"] == pytest.approx(sk.accuracy_score(Y, Z.argmax(1)))
    assert found["val_first_classification/accuracy"] == pytest.approx(sk.accuracy_score(Y == 0, Z[:, 0] > 0))
    assert (kind.matrix.shape, first.matrix.shape) == ((4, 4), (2, 2))


def test_softmax_into_cross_entropy_is_named():
    with pytest.warns(UserWarning, match="softmax output to cross-entropy"):
        assert_probabilities(table_of(rows(Z, Y), Echo(lambda z, y: F.cross_entropy(z.softmax(1), y))), Z)


def test_more_rows_than_samples_get_no_indices():
    with pytest.warns(UserWarning, match="not the loader's samples"):
        table = table_of(rows(Z, Y), Echo(lambda z, y: F.cross_entropy(z.repeat(2, 1), y.repeat(2))))
    assert table.index.tolist() == [-1] * 48


def test_a_module_that_cannot_be_read_fails_in_the_sanity_check():
    trainer = Trainer(callbacks=[Diagnostics()], max_epochs=1, **QUIET)
    with pytest.raises(InputError, match="extract="):
        trainer.fit(type("Users", (Toy,), {"validation_step": lambda s, b, i: None})(), Blobs())
    assert trainer.global_step == 0 and not torch.overrides._get_current_function_mode_stack()


def test_every_epoch_counts_each_sample_once_and_the_sanity_check_leaves_nothing():
    Trainer(callbacks=[Diagnostics()], max_epochs=3, **QUIET).fit(Toy(), Blobs())
    tables = sorted(Path("diagnostics").glob("*/predictions.safetensors"))
    assert [path.parent.name for path in tables] == [f"val_epoch00{n}_step{8 * (n + 1)}" for n in range(3)]
    assert [PredictionTable.load(path).index.tolist() for path in tables] == [list(range(10))] * 3


class Augmented(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return X[index] + torch.randn(5), LABELS[index]


@pytest.mark.parametrize("workers", [0, 1])
def test_training_stays_bit_identical(workers):
    def weights(*callbacks):
        torch.manual_seed(0)
        module = Toy(make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))
        validation = DataLoader(Augmented(), 4, shuffle=True, num_workers=workers)
        Trainer(callbacks=list(callbacks), max_epochs=3, **QUIET).fit(module, loader(shuffle=True), validation)
        return module.state_dict(), torch.get_rng_state()

    ours = Diagnostics(every_n_epochs=1), ThresholdStopping({"accuracy": 0.01})
    torch.testing.assert_close(weights(*ours), weights(), rtol=0, atol=0)


def test_checkpoints_and_early_stopping_follow_our_keys():
    best = ModelCheckpoint(monitor="val_calibration/nll")
    stopper = EarlyStopping("val_classification/accuracy", mode="max", patience=1, min_delta=2)
    options = QUIET | {"enable_checkpointing": True}
    trainer = Trainer(callbacks=[best, stopper, Diagnostics()], max_epochs=9, **options)
    trainer.fit(Toy(), Blobs())
    module, (x, y) = Toy.load_from_checkpoint(best.best_model_path, weights_only=True), blobs(10, seed=1).tensors
    assert trainer.current_epoch == 2 and best.best_model_score.item() == pytest.approx(
        F.cross_entropy(module(x), y).item()
    )
    resumed = Trainer(
        callbacks=[ModelCheckpoint("more", monitor=best.monitor), copy.deepcopy(stopper), Diagnostics()],
        max_epochs=3,
        **options,
    )
    with pytest.warns(UserWarning, match="dirpath has changed"):
        resumed.fit(Toy(), Blobs(), ckpt_path=best.best_model_path)
    assert resumed.global_step == 24


class Preempted(Toy):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        super().validation_step(batch, batch_idx)
        if batch_idx == 4:
            self.trainer.save_checkpoint("preempted.ckpt")  # as Lightning does on SLURM's signal
            raise InterruptedError


@pytest.mark.parametrize("options", [{}, {"val_check_interval": 3}])
def test_a_validation_that_was_interrupted_is_whole_when_it_resumes(options):
    def fit(module, folder, **how):
        callbacks = [ConfusionMonitor(dirpath=folder), CalibrationMonitor(dirpath=folder, threshold=0.6)]
        trainer = Trainer(callbacks=callbacks, max_epochs=2, **QUIET | options)
        trainer.fit(module, loader(), loader(seed=1), **how)

    module = Preempted()
    with pytest.raises(InterruptedError):
        fit(module, "first")
    fit(Toy(), "resumed", ckpt_path="preempted.ckpt")
    tables = [PredictionTable.load(path) for path in sorted(Path("resumed").glob("*/predictions.safetensors"))]
    assert {len(table) for table in tables} == {64}
    assert_probabilities(tables[0], module(blobs(seed=1).tensors[0]))


def test_listed_apart_they_share_a_table_and_can_be_pickled():
    monitors = [CalibrationMonitor(), ConfusionMonitor()]
    trainer = Trainer(callbacks=list(monitors), **QUIET)
    trainer.test(Echo(), rows(Z, Y), verbose=False)
    assert monitors[0].table is monitors[1].table and "test_calibration/ece" in trainer.callback_metrics
    assert len(list(Path("diagnostics").iterdir())) == 1
    assert pickle.loads(pickle.dumps(Diagnostics())).table is None


def test_the_older_namespace():
    module = module_with(pytorch_lightning.LightningModule, **STYLES["log-softmax"])
    monitor = Diagnostics()
    pytorch_lightning.Trainer(callbacks=monitor, **QUIET).validate(module, loader(10, seed=1), verbose=False)
    assert_probabilities(monitor.table, module.net(X))


class ForCli(Toy):
    def __init__(self):
        super().__init__()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lightning_cli_yaml(monkeypatch):
    Path("run.yaml").write_text("""
trainer:
  logger: false
  accelerator: cpu
  callbacks:
    - class_path: lit_attrib.Diagnostics
      init_args: {num_bins: 10, keep: 1, name: mine, per_class: all}
    - class_path: lit_attrib.ThresholdStopping
      init_args: {thresholds: {accuracy: 0.01}}
""")
    monkeypatch.setattr("sys.argv", ["cli", "validate", "--config", "run.yaml"])
    cli = LightningCLI(ForCli, Blobs, seed_everything_default=False, save_config_callback=None)
    assert cli.trainer.callback_metrics["val_mine_classification/samples"] == 10


def test_subset_fits_leave_our_callbacks_out():
    bank = make_loop(
        data=Blobs(), trainer={"callbacks": [Diagnostics(), ThresholdStopping({"ece": 0.5})]}, stack=3
    ).run()
    assert bank.stack == 3 and not Path("diagnostics").exists()


def test_fast_dev_run():
    assert validate(Diagnostics(), rows(Z, Y), fast_dev_run=True)["samples"] == 16


@pytest.mark.parametrize(
    "options",
    [
        {"num_bins": 0},
        {"keep": 0},
        {"every_n_epochs": 0},
        {"threshold": 1},
        {"name": "a/b"},
        {"per_class": "some"},
        {"mean": 1},
        {"outputs": "x"},
    ],
)
def test_bad_options_fail_in_the_constructor(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Diagnostics(**options)


def test_reordered_rows_get_no_indices():
    for data, module in [
        (loader(collate_fn=sorting_collate), Toy()),
        (loader(), module_with(validation_step=sorting_step)),
    ]:
        with pytest.warns(UserWarning, match="not the loader's samples in order"):
            assert table_of(data, module).index.tolist() == [-1] * 64


def test_subset_fits_can_stop_early_by_our_keys():
    callbacks = [Diagnostics(), EarlyStopping("val_calibration/ece", patience=1, min_delta=2)]
    bank = make_loop(data=Blobs(), trainer={"callbacks": callbacks, "max_epochs": 9, "val_check_interval": 6}).run()
    assert len(bank.history(2).losses) == 2 and not Path("diagnostics").exists()
