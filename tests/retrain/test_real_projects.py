"""Projects as people write them give a right bank with no edit."""

import copy
import subprocess
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, RichProgressBar
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Sampler, Subset, TensorDataset, WeightedRandomSampler, random_split
from torchmetrics import MaxMetric, MeanMetric
from torchmetrics.classification import MulticlassAccuracy

from lit_attrib import ModelBank, attribute, ground_truth, lds
from lit_attrib.exceptions import InputError, RetrainError
from tests.retrain.test_stack import both_ways, toy
from tests.toys import Blobs, Toy, assert_same_bank, blobs, loader, make_loop, smooth_net, states, trained


def backbone(seed=1):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(5, 16), nn.BatchNorm1d(16), nn.Tanh())


class Probe(Toy):
    def __init__(self, body, no_grad=False):
        super().__init__(make_net=partial(nn.Linear, 16, 3))
        self.body, self.no_grad = body.requires_grad_(no_grad), no_grad

    def forward(self, x):
        with torch.set_grad_enabled(not self.no_grad):
            features = self.body(x)
        return self.net(features)


def test_two_backbones_of_one_shape_are_two_recipes():
    first, again, second = (make_loop(lambda s=seed: Probe(backbone(s)), path="{recipe}").dirpath for seed in (1, 1, 2))
    assert first == again != second


@pytest.mark.parametrize("kind", ["frozen", "no_grad", "frozen and global"])
def test_a_frozen_backbone_is_shared_by_a_stack_and_stored_once(kind):
    body = backbone()
    before = copy.deepcopy(body.state_dict())
    make_module = (lambda: Probe(body)) if "global" in kind else lambda: Probe(backbone(), kind == "no_grad")
    stacked, plain = both_ways(make_module=make_module, trainer={"precision": "32-true"})
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, plain, 1e-5)
    statistics = {f"body.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")}
    assert set(load_file(stacked.paths[1])) == {"net.weight", "net.bias"} | statistics
    assert torch.equal(stacked.state_dict(1)["body.0.weight"], before["0.weight"])
    torch.testing.assert_close(body.state_dict(), before)
    Path("bank3").rename("moved")
    assert ground_truth("moved", make_module(), loader(5)).values.isfinite().all()


def test_a_backbone_that_is_unfrozen_later_is_trained_and_stored(caplog):
    hook = {"on_train_epoch_start": lambda self: self.body.requires_grad_(self.current_epoch > 2)}
    stacked, plain = both_ways(make_module=lambda: type("Later", (Probe,), hook)(backbone()))
    assert "is trained later" in caplog.text and "body.0.weight" in load_file(stacked.paths[0])
    assert_same_bank(stacked, plain)


def test_attribution_through_chosen_parameters():
    module = Probe(backbone())
    thawed = copy.deepcopy(module).requires_grad_(True)
    run = partial(attribute, "influence", train_data=loader(), queries=loader(5))
    assert torch.equal(run(thawed, parameters="net").values, run(module).values)
    under_no_grad = copy.deepcopy(thawed)
    under_no_grad.no_grad = True
    assert torch.equal(run(under_no_grad).values, run(module).values)
    assert not torch.allclose(run(thawed).values, run(module).values)
    with pytest.raises(InputError, match=r"No parameter matches 'head'.*body"):
        run(module, parameters=["head"])


@pytest.mark.parametrize("replacement", [True, False])
def test_a_weighted_sampler_is_restricted_and_shortened(replacement):
    seen = Counter()

    def training_step(self, batch, batch_idx):
        seen.update(batch[2].tolist())
        return Toy.training_step(self, batch, batch_idx)

    weights = [0] * 4 + [9] * 10 + [1] * 50
    sampler = WeightedRandomSampler(weights, 120 if replacement else 20, replacement)
    data = DataLoader(TensorDataset(*blobs().tensors, torch.arange(64)), 10, sampler=sampler)
    loop = make_loop(toy(training_step=training_step), data, num_subsets=1, trainer={"max_epochs": 20})
    assert loop.recipe["data.order"] == "weighted"
    seen.clear()
    (subset,) = loop.run().subset_indices.tolist()
    assert len(subset) == 30 and min(subset) >= 4 and set(seen) <= set(subset)
    assert seen.total() == 20 * (60 if replacement else 10)
    if replacement:
        share = sum(weights[i] for i in subset if i < 14) / sum(weights[i] for i in subset)
        assert sum(seen[i] for i in range(14)) / seen.total() == pytest.approx(share, abs=0.05)


def test_a_weighted_sampler_stacks():
    data = loader(sampler=WeightedRandomSampler(torch.arange(1, 65), 64))
    stacked, plain = both_ways(data=data)
    assert stacked.history(0).stack == 3
    assert_same_bank(stacked, plain, 1e-8)


def test_an_unknown_sampler_is_refused_and_make_loader_serves():
    class Curriculum(Sampler):
        def __iter__(self):
            return iter(torch.randperm(64).tolist())

    with pytest.raises(InputError, match=r"Curriculum.*make_loader="):
        make_loop(data=loader(sampler=Curriculum())).run()
    own = make_loop(
        data=loader(sampler=Curriculum()), make_loader=lambda rows: DataLoader(Subset(blobs(), rows), 8), stack=3
    )
    assert_same_bank(own.run(), make_loop(data=loader(), path="in order").run(), 1e-6)


class TemplateData(LightningDataModule):
    def __init__(self, batch_size=8):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.parts = None

    def prepare_data(self):
        with Path("downloads").open("a") as file:
            file.write("x")

    def setup(self, stage=None):
        self.per_device = self.hparams.batch_size // self.trainer.world_size
        self.parts = self.parts or random_split(blobs(120), [64, 24, 32], torch.Generator().manual_seed(42))

    def train_dataloader(self):
        return DataLoader(self.parts[0], self.per_device, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.parts[1], self.per_device)

    def test_dataloader(self):
        return DataLoader(self.parts[2], self.per_device)


class Template(LightningModule):
    """Laid out like the module of lightning-hydra-template: parts come in as hyper-parameters."""

    def __init__(self, net, optimizer, scheduler, compile):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net, self.criterion = net, nn.CrossEntropyLoss()
        self.means = nn.ModuleDict({f"{stage}_": MeanMetric() for stage in ("train", "val", "test")})
        self.accuracy, self.best = MulticlassAccuracy(3), MaxMetric()

    def setup(self, stage):
        if self.hparams.compile and stage == "fit":
            self.net = torch.compile(self.net, backend="eager")

    def step(self, batch, stage):
        logits = self.net(batch[0])
        loss = self.criterion(logits, batch[1])
        self.means[f"{stage}_"](loss)
        self.log(f"{stage}/loss", self.means[f"{stage}_"], on_step=False, on_epoch=True, prog_bar=True)
        return loss, logits

    def on_train_start(self):
        self.best.reset()

    def training_step(self, batch, batch_idx):
        return self.step(batch, "train")[0]

    def validation_step(self, batch, batch_idx):
        self.accuracy(self.step(batch, "val")[1], batch[1])
        self.log("val/acc", self.accuracy)

    def on_validation_epoch_end(self):
        self.best(self.accuracy.compute())
        self.log("val/acc_best", self.best.compute(), sync_dist=True)

    def test_step(self, batch, batch_idx):
        self.step(batch, "test")

    def configure_optimizers(self):
        optimizer = self.hparams.optimizer(params=self.trainer.model.parameters())
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": self.hparams.scheduler(optimizer), "monitor": "val/loss"},
        }


def template(compile=False):
    schedule = partial(torch.optim.lr_scheduler.ReduceLROnPlateau, patience=2)
    return Template(smooth_net(), partial(torch.optim.Adam, lr=0.3), schedule, compile)


@pytest.mark.filterwarnings("ignore:Attribute 'net' is an instance", "ignore::DeprecationWarning")
@pytest.mark.parametrize("compile", [False, True])
def test_the_hydra_template_gives_a_bank_of_its_best_checkpoints(compile, tmp_path):
    def loop(path, epochs=6, **options):
        callbacks = [
            ModelCheckpoint("theirs", monitor="val/loss", save_last=True),
            EarlyStopping("val/acc", patience=99, mode="max"),
        ]
        trainer = {
            "max_epochs": epochs,
            "min_epochs": 1,
            "callbacks": [*callbacks, RichProgressBar(), LearningRateMonitor()],
        }
        return make_loop(partial(template, compile), data, path, trainer, stack="auto", **options)

    data = TemplateData()
    bank = loop("best", weights="best").run()
    assert Path("downloads").read_text() == "x" and sorted(p.name for p in tmp_path.iterdir()) == ["best", "downloads"]
    assert loop("best", weights="best").recipe == bank.recipe and "net.0.weight" in bank.state_dict(0)
    truth = partial(ground_truth, module=template(compile), queries=data.val_dataloader(), target="loss")
    with pytest.warns(UserWarning, match="steered the fits"):
        best = truth(bank).values.mean(dim=2)
    if not compile:
        with pytest.warns(UserWarning, match="steered the fits"):
            by_epoch = torch.stack([truth(loop(f"last{n}", n).run()).values.mean(dim=2) for n in range(1, 7)])
        torch.testing.assert_close(best, by_epoch.amax(dim=0))
        assert (best > by_epoch[-1]).any()
    assert ground_truth(bank, template(compile), data).values.shape == (3, 1, 32)


def test_what_monitors_validation_needs_its_data():
    stopping = {"callbacks": [EarlyStopping("val_loss", patience=1, min_delta=9)], "max_epochs": 9}
    with pytest.raises(InputError, match=r"monitors 'val_loss'.*val_loader="):
        make_loop(trainer=stopping).run()
    assert len(make_loop(trainer=stopping, val_loader=loader(10)).run().history(2).losses) == 2
    with pytest.raises(InputError, match=r"ModelCheckpoint\(monitor"):
        make_loop(path="other", weights="best").run()


@pytest.mark.parametrize("stack", [1, 3])
def test_a_step_may_write_to_its_logger_and_a_trainer_may_ask_for_ddp(stack, tmp_path):
    def training_step(self, batch, batch_idx):
        loss = Toy.training_step(self, batch, batch_idx)
        self.logger.experiment.add_scalar("loss", loss, self.global_step)
        self.logger.log_metrics({"loss": loss})
        assert Path(self.logger.log_dir).is_dir() and self.trainer.world_size == 1
        return loss

    bank = make_loop(toy(training_step=training_step), trainer={"strategy": "ddp", "devices": 2}, stack=stack).run()
    assert bank.history(0).stack == stack and [path.name for path in tmp_path.iterdir()] == ["bank"]


def test_weights_that_cannot_be_reloaded_stop_the_job_after_one_model():
    def on_train_start(self):
        self.average = torch.optim.swa_utils.AveragedModel(self.net)

    with pytest.raises(RetrainError, match=r"cannot be used again.*average\.n_averaged(.|\n)*1 of 3 models"):
        make_loop(toy(on_train_start=on_train_start)).run()


def test_groups_are_drawn_whole():
    patients = np.array([f"patient {int(i**0.5)}" for i in range(64)])
    bank = make_loop(groups=patients, num_subsets=6, stack=3).run()
    assert isinstance(bank.subset_indices, list)
    for rows in bank.subset_indices:
        assert (
            len(set(patients[rows])) == 4
            and np.flatnonzero(np.isin(patients, patients[rows])).tolist() == rows.tolist()
        )
    scores, truth = torch.randn(64, 5), ground_truth(bank, Toy(), loader(5))
    torch.testing.assert_close(lds(scores, truth).predicted[2].float(), scores[bank.subset_indices[2]].sum(0))
    with pytest.raises(InputError, match="groups: '"):
        make_loop(groups=np.arange(64) // 2).run()


def test_published_subsets_are_used_as_they_are():
    drawn = make_loop(path="drawn").run()
    assert_same_bank(make_loop(subsets=drawn.subset_indices.numpy(), num_subsets=100).run(), drawn)
    for bad in ([[0, 64]], [[0.5]], [torch.ones(64, dtype=torch.bool)]):
        with pytest.raises(InputError, match="Subset 0 must be"):
            make_loop(path="bad", subsets=bad).run()


class Ridge(LightningModule):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(5, 1, bias=False)

    def training_step(self, batch, batch_idx):
        return F.mse_loss(self.line(batch["x"])[:, 0], batch["price"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.2, weight_decay=0.1)


def test_regression_with_dict_batches_matches_ridge_regression():
    x = torch.randn(220, 5)
    y = x.sum(dim=1) + torch.randn(220)
    samples = [{"x": a, "price": b} for a, b in zip(x, y, strict=True)]
    data, queries = DataLoader(samples[:200], 200), DataLoader(samples[200:], 8)
    loop = make_loop(Ridge, data, num_subsets=30, stack=30, trainer={"max_epochs": 60})
    with pytest.raises(InputError, match=r"regression.*'loss'"):
        ground_truth(loop.run(), Ridge(), queries, "log_prob")
    truth, module = ground_truth(loop.run(), Ridge(), queries, "loss"), trained(Ridge(), data, 60)
    a, b = x[truth.subset_indices[3]], y[truth.subset_indices[3]]
    weight = torch.linalg.solve(2 * a.T @ a / 100 + 0.1 * torch.eye(5), 2 * a.T @ b / 100)
    torch.testing.assert_close(truth.values[3, 0].float(), -((x[200:] @ weight - y[200:]) ** 2), atol=1e-3, rtol=0)
    descent = -2 * (module.line(x).detach() - y[:, None]) * x
    expected = (
        descent[:200] @ torch.linalg.solve(2 * x[:200].T @ x[:200] / 200 + 0.1 * torch.eye(5), descent[200:].T) / 200
    )
    scores = attribute("influence", module, data, queries, "loss", damping=0.1)
    torch.testing.assert_close(scores.values, expected, atol=1e-4, rtol=0)
    assert lds(scores, truth).mean > 0.8


@pytest.mark.parametrize("stack", [1, 3])
def test_a_bank_of_outputs_gives_the_same_ground_truth(stack):
    weighted = toy(
        validation_step=lambda s, b, i: F.cross_entropy(s(b[0]), b[1], torch.tensor([1.0, 2, 5]), label_smoothing=0.1)
    )
    outputs, weights = (
        make_loop(weighted, Blobs(), keep, store=keep, stack=stack).run() for keep in ("outputs", "weights")
    )
    for target in ("margin", "loss"):
        torch.testing.assert_close(
            *(ground_truth(bank, weighted(), Blobs(), target).values for bank in (outputs, weights)), atol=1e-5, rtol=0
        )
    assert load_file(outputs.paths[0])["logits"].shape == (10, 3)
    with pytest.raises(InputError, match="other queries"):
        ground_truth(outputs, weighted(), loader(10, seed=2))
    with pytest.raises(InputError, match="no weights"):
        states(outputs)


SCRIPT = """
import torch, torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset
from lit_attrib import SubsetRetrainLoop

class Augmented(Dataset):
    def __len__(self): return 16
    def __getitem__(self, i): return {"x": torch.full((2,), i / 16) + torch.randn(2), "y": i % 2}

class Net(LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.net = lr, torch.nn.Linear(2, 2)
    def training_step(self, batch, _): return F.cross_entropy(self.net(batch["x"]), batch["y"])
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), self.lr)

lr, data = 0.1, DataLoader(Augmented(), 4, shuffle=True, num_workers=1)
for devices in (2, 1):
    SubsetRetrainLoop(
        lambda: Net(lr), data, f"bank{devices}", make_trainer=lambda **kw: Trainer(max_epochs=2, **kw),
        num_subsets=2, runs_per_subset=1, devices=devices, stack=1, accelerator="cpu",
    ).run()
"""


def test_a_script_with_lambdas_loader_workers_and_no_main_guard():
    Path("script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], check=True, timeout=180)
    assert_same_bank(ModelBank("bank1"), ModelBank("bank2"))


def test_a_modules_warning_is_shown_once_and_not_for_every_fit():
    def make_module():
        warnings.warn("Attribute 'net' is already saved", stacklevel=1)
        return Toy()

    with pytest.warns(UserWarning, match="already saved") as shown:
        make_loop(make_module).run()
    assert len(shown) == 1


def test_a_task_axis_of_length_one_is_one_class_per_sample():
    class OneTask(Toy):
        def validation_step(self, batch, batch_idx):
            return F.cross_entropy(self(batch[0])[:, None].transpose(1, 2), batch[1][:, None], reduction="none")

    bank, queries = make_loop().run(), loader(10, seed=1)
    torch.testing.assert_close(ground_truth(bank, OneTask(), queries).values, ground_truth(bank, Toy(), queries).values)
