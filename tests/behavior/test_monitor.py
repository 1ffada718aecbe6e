import json
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F

from lit_attrib import BehaviorMonitor, Diagnostics
from lit_attrib.exceptions import InputError
from tests.behavior.helpers import generated, suite_of
from tests.toys import QUIET, Toy, blobs, loader, make_loop, trained

ROWS, LABELS = blobs(40, seed=2).tensors


@pytest.fixture
def suite():
    return suite_of("unit", [{"data": x, "label": y} for x, y in zip(ROWS.tolist(), LABELS.tolist(), strict=True)])


def error_rate(module):
    return (module.net(ROWS).argmax(1) != LABELS).double().mean().item()


def test_fit_logs_each_epoch_and_keeps_the_last(suite):
    expected = []

    class Watched(Toy):
        def on_validation_end(self):
            expected.append(error_rate(self))

    monitor, best = BehaviorMonitor(suite), ModelCheckpoint(monitor="val_behavior_tests/t_t")
    options = QUIET | {"logger": [CSVLogger("csv"), TensorBoardLogger(".", "", "board")], "enable_checkpointing": True}
    Trainer(max_epochs=3, callbacks=[best, monitor], **options).fit(Watched(lr=0.03), loader(), loader(8))
    events = EventAccumulator("board", {"tensors": 0}).Reload()
    assert [event.value for event in events.Scalars("val_behavior/failure_rate")] == pytest.approx(expected[1:])
    assert len(set(expected)) > 2 and best.best_model_score == pytest.approx(min(expected[1:]))
    worst = events.Tensors("val_behavior/worst/text_summary")
    assert len(worst) == 3 and b"expected" in worst[-1].tensor_proto.string_val[0]
    (saved,) = Path().rglob("results.json")
    assert saved.parent.name == "val_epoch002_step24"
    assert json.loads(saved.read_text())["failure_rate"] == monitor.results.failure_rate == expected[-1]


def test_training_is_bit_identical(suite):
    def noisy(module, inputs):
        return module(torch.tensor(inputs) + torch.randn(5))

    states = []
    for callbacks in ([], [BehaviorMonitor(suite), BehaviorMonitor(suite, predict=noisy, name="noisy")]):
        torch.manual_seed(0)
        module = Toy(make_net=lambda: nn.Sequential(nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3)))
        trainer = Trainer(max_epochs=2, val_check_interval=3, callbacks=callbacks, **QUIET)
        trainer.fit(module, loader(shuffle=True), loader(8))
        states.append([module.state_dict(), torch.get_rng_state(), trainer.callback_metrics["val_loss"]])
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert "val_noisy_behavior/failure_rate" in trainer.callback_metrics


@pytest.mark.parametrize("home", [lightning.pytorch, pytorch_lightning])
def test_validate_and_test_a_module_without_forward_beside_diagnostics(home, suite, monkeypatch):
    class Stepper(home.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.seen = nn.Linear(5, 3), 0

        def validation_step(self, batch, batch_idx):
            self.seen += len(batch[0])
            self.log("loss", F.cross_entropy(self.net(batch[0]), batch[1]))

        test_step = validation_step

    monkeypatch.setattr(Diagnostics, "_draw_passes", lambda *args: None)
    module, diagnostics = Stepper(), Diagnostics()
    trainer = home.Trainer(callbacks=[BehaviorMonitor(suite, dirpath="out"), diagnostics], **QUIET)
    for stage, evaluate in [("val", trainer.validate), ("val", trainer.validate), ("test", trainer.test)]:
        module.net.reset_parameters()
        (logged,) = evaluate(module, loader(30), verbose=False)
        assert logged[f"{stage}_behavior/failure_rate"] == pytest.approx(error_rate(module))
    assert (module.seen, len(diagnostics.table), len(list(Path("out").glob("*/results.json")))) == (90, 30, 3)


def test_pictures_own_judges_and_mixed_precision():
    suite = generated("""
        @mark.inv
        def test_flip(): return perturb([np.tri(5)], image.flip)
        @mark.own
        def test_own(): return [Example(True), Example("no verdict")]
    """)

    def predict(module, images):
        assert module(ROWS).dtype == torch.bfloat16
        return [int(one[0, 0]) for one in images]

    monitor = BehaviorMonitor(suite, predict=predict, judges={"own": lambda module, case: module.lr and case["data"]})
    trainer = Trainer(callbacks=monitor, precision="bf16-mixed", **QUIET | {"logger": TensorBoardLogger(".", "", "tb")})
    with pytest.warns(UserWarning, match="test_own, in the judge, TypeError"):
        (logged,) = trainer.validate(Toy(), loader(8), verbose=False)
    assert [
        logged[f"val_behavior/{key}"] for key in ("failure_rate", "failed_tests", "errored_cases")
    ] == pytest.approx([2 / 3, 2, 1])
    assert EventAccumulator("tb").Reload().Tags()["images"] == ["val_behavior_worst/test_a_test_flip", "0_summary/card"]


def test_mistakes_show_before_any_training(suite):
    for options in ({"batch_size": 0}, {"name": "a/b"}, {"outputs": "scores"}):
        with pytest.raises(InputError):
            BehaviorMonitor(suite, **options)
    with pytest.raises(InputError, match="no judge"):
        BehaviorMonitor(suite_of("own", [{"data": 1}]))
    trainer = Trainer(max_epochs=1, callbacks=[BehaviorMonitor(suite_of("inv", [["some", "text"]]))], **QUIET)
    with pytest.raises(InputError, match="prepare="):
        trainer.fit(Toy(), loader(), loader(8))
    assert trainer.global_step == 0


def test_subset_fits_leave_it_out_unless_something_monitors_it(suite, capsys):
    def predict(module, inputs):
        print("judged")
        return module(torch.tensor(inputs))

    monitor = BehaviorMonitor(suite, predict=predict)
    for path, others in [("plain", []), ("watched", [EarlyStopping("val_behavior/failure_rate")])]:
        make_loop(path=path, num_subsets=1, val_loader=loader(8), trainer={"callbacks": [monitor, *others]}).run()
        assert ("judged" in capsys.readouterr().out) == bool(others)
    assert monitor.results is None and not list(Path().rglob("results.json"))
    trained(Toy(), loader(), 1, callbacks=[monitor])  # with no validation there is nothing to save
