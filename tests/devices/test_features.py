"""Every feature gives on a second device what it gives on the CPU. `make test-devices` runs these."""

from functools import partial

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.nn import functional as F

from lit_attrib import (
    Diagnostics,
    LabelMonitor,
    attribute,
    attribute_tokens,
    audit,
    blame,
    brittleness,
    calculate_lds_groundtruth,
    calibrate,
    curate,
    ground_truth,
    lds,
    prediction_table,
    retrain_subset,
    self_influence,
    verify,
)
from lit_attrib.exceptions import InputError
from tests.attribution.test_losses import focal
from tests.attribution.test_replay import Tagger, indexed, masked, selected, tagged
from tests.causes.planted import TEST, loop_on, planted
from tests.devices.fake_device import NAME, without_float64
from tests.retrain.test_cache import PROBES
from tests.retrain.test_paired import dropping
from tests.retrain.test_stack import convolutional, normed, tied, toy
from tests.tasks import modules
from tests.toys import QUIET, Blobs, Toy, assert_same_bank, loader, make_loop, smooth_net, trained

pytestmark = pytest.mark.filterwarnings("ignore")
there = partial(make_loop, accelerator="gpu", path="there")
close = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-3)


def test_the_device_catches_mix_ups(device):
    far, near = torch.arange(3.0).to(device), torch.ones(3)
    for mistake in (lambda: far + near, lambda: near[far.long()], far.numpy):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("make_net", [smooth_net, normed, convolutional])
def test_banks(device, make_net, stack):
    bank = there(toy(make_net), stack=stack, trainer={"gradient_clip_val": 0.5}).run()
    assert bank.history(0).stack == stack
    assert_same_bank(bank, make_loop(toy(make_net), trainer={"gradient_clip_val": 0.5}).run(), tolerance=1e-4)


@pytest.mark.parametrize("stack", [1, 3])
def test_fits_that_validate(device, stack):
    callbacks = [EarlyStopping("val_loss", min_delta=0.1, patience=1), ModelCheckpoint(monitor="val_loss")]
    options = {"data": Blobs(), "weights": "best", "trainer": {"max_epochs": 4, "callbacks": callbacks}}
    assert_same_bank(there(stack=stack, **options).run(), make_loop(**options).run(), tolerance=1e-4)


@pytest.mark.parametrize("store", ["weights", "outputs"])
@pytest.mark.parametrize("target", ["margin", "loss"])
def test_ground_truth(device, store, target):
    here = ground_truth(make_loop(data=Blobs()).run(), Toy(), Blobs(), target, accelerator="cpu")
    close(ground_truth(there(data=Blobs(), store=store).run(), Toy(), Blobs(), target).values, here.values)


def with_focal_loss(self, batch, batch_idx):
    return focal(self(batch[0]), batch[1]).mean()


def with_class_weights(self, batch, batch_idx):
    return F.cross_entropy(self(batch[0]), batch[1], torch.tensor([1.0, 2, 3], device=self.device))


MODULES = {
    "plain": Toy,
    "convolutional": toy(convolutional),
    "tied": toy(tied),
    "focal": toy(training_step=with_focal_loss),
    "weighted": toy(training_step=with_class_weights),
}
CASES = [(method, kind) for method in ("kernel_ensemble", "influence", "ekfac", "trak", "grad_dot") for kind in MODULES]
MODULES["linear"] = toy(partial(nn.Linear, 5, 3))


@pytest.mark.parametrize(("method", "kind"), [*CASES, ("unrolled", "plain"), ("auto", "linear"), ("random", "plain")])
def test_attribution(device, method, kind):
    module, options = trained(MODULES[kind](), loader(), 2), {"extra_models": 2}
    options = options if method in ("kernel_ensemble", "influence", "ekfac", "trak") else {}
    far, near = (
        attribute(method, module, loader(), loader(6, seed=1), loop=loop(MODULES[kind]), device=place, **options).values
        for loop, place in [(there, None), (make_loop, "cpu")]
    )
    assert far.is_cpu and (far - near).norm() < 0.01 * near.norm()


@pytest.mark.parametrize("make_net", [dropping, convolutional])
def test_paired_banks_and_replay(device, make_net):
    options = {"ratio": 0.9, "paired": True, "trainer": {"gradient_clip_val": 0.5}}
    far, near = there(toy(make_net), stack=3, **options), make_loop(toy(make_net), **options)
    bank = far.run()
    assert bank.history(0).stack == 3
    assert_same_bank(bank, near.run(), tolerance=1e-4)
    scores = partial(attribute, "replay", toy(make_net)(), loader(), loader(3, seed=1), checks=1)
    close(scores(loop=far).values, scores(loop=near, device="cpu").values)


@pytest.mark.parametrize("step", [selected, indexed, masked])
def test_replay_follows_tokens_and_leaves_one_out(device, step):
    make_module, train, queries = partial(Tagger, step), tagged(6, 0), tagged(2, 1)
    far, near = (loop(make_module, train, subsets="leave_one_out") for loop in (there, make_loop))
    assert_same_bank(far.run(), near.run(), tolerance=1e-4)
    found = partial(blame, make_module(), train, queries, checks=0, attributor="replay")
    close(found(far).scores.values, found(near, device="cpu").scores.values)


def test_similarity_datamodels_self_influence_and_brittleness(device):
    module, queries, results = trained(Toy(), loader(), 1), loader(3, seed=1), []
    for loop, place in [(there(), None), (make_loop(), "cpu")]:
        scores = attribute("similarity", module, loader(), queries, device=place)
        fitted = attribute("datamodels", module, loader(), queries, loop=loop, device=place, extra_models=3)
        margins = torch.tensor(brittleness(scores, module, loader(), queries, loop, removals=[4])["margin"])
        results.append([scores.values, fitted.values, margins, self_influence(module, loader(), device=place)])
    close(*results)


def test_tracin(device, tmp_path):
    saver = ModelCheckpoint(tmp_path / "saved", save_top_k=-1)
    module = trained(Toy(), loader(), 2, callbacks=[saver], enable_checkpointing=True)
    scores = partial(attribute, "tracin", module, loader(), loader(6), checkpoints=sorted(tmp_path.glob("saved/*")))
    close(scores().values, scores(device="cpu").values)


def test_lds_blame_proof_and_audit(device):
    module, queries = Toy(), loader(12, seed=1)
    results = []
    for loop, accelerator in [(there(num_subsets=6), "gpu"), (make_loop(num_subsets=6), "cpu")]:
        place, bank = None if accelerator == "gpu" else "cpu", loop.run()
        scores = attribute("grad_dot", module, loader(), queries, device=place)
        score = lds(scores, ground_truth(bank, module, queries, accelerator=accelerator), resamples=0).mean
        found = blame(module, loader(), queries, attributor="grad_dot", loop=loop, device=place)
        audited = audit(bank, module, loader(), queries, accelerator=accelerator).train.sort_values("index")
        results.append([score, *found.prove(remove=3, runs=2)["margin"], *audited["held_out_probability"]])
    assert results[0] == pytest.approx(results[1], abs=1e-3, nan_ok=True)


def test_a_plain_function(device):
    def train(batches):
        net = nn.Linear(5, 3).to(device)
        for x, y in batches:
            F.cross_entropy(net(x.to(device)), y.to(device)).backward()
        net.weight.data -= net.weight.grad
        return net

    bank = retrain_subset(train, "bank", retrain_num=2, expectation_sample=1, dataloader=loader(), devices=1)

    def first_logit(net, batches):
        return torch.cat([net(x.to(net.weight.device))[:, 0] for x, _ in batches])

    models = nn.Linear(5, 3).to(device), nn.Linear(5, 3)
    close(*(calculate_lds_groundtruth(model, bank.paths, loader(4), first_logit) for model in models))


def test_a_float64_model_stays_on_the_cpu_if_the_device_has_no_float64(device):
    options = {"trainer": {"precision": "64-true"}}
    with without_float64():
        bank = make_loop(accelerator="auto", **options).run()
        assert ground_truth(bank, Toy(), loader(5)).values.isfinite().all()
        assert attribute("grad_dot", Toy().double(), loader(), loader(5)).values.isfinite().all()
        with pytest.raises(InputError, match=r"no float64.*accelerator='cpu'"):
            there(**options).run()


def test_diagnostics_give_the_cpus_figures_and_leave_training_as_it_was(device, tmp_path, no_pictures):
    def fit(accelerator, *callbacks, dropout=0.5):
        torch.manual_seed(1)
        module = toy(lambda: nn.Sequential(nn.Dropout(dropout), smooth_net()))()
        trainer = Trainer(max_epochs=2, callbacks=list(callbacks), **QUIET | {"accelerator": accelerator})
        trainer.fit(module, loader(), loader(32, seed=1))
        return module.state_dict(), {name: float(value) for name, value in trainer.callback_metrics.items()}

    torch.testing.assert_close(fit(NAME)[0], fit(NAME, Diagnostics(dirpath=tmp_path))[0], atol=0, rtol=0)
    far, near = (fit(place, Diagnostics(dirpath=tmp_path), dropout=0)[1] for place in (NAME, "cpu"))
    assert len(far) > 5 and far == pytest.approx(near, abs=1e-4, nan_ok=True)


def test_curation_its_gain_and_a_decision(device):
    data, results = planted(), []
    for accelerator in ("gpu", "cpu"):
        loop = loop_on(data, accelerator, accelerator=accelerator, trainer={"max_epochs": 4})
        edits = curate(loop, policy="relabel", splits=2)
        results.append([edits.estimated_wrong / 240, verify(loop, edits, TEST, runs=2).after])
    assert results[0] == pytest.approx(results[1], abs=0.01)
    logits, labels = data.tensors[0][:, :3], data.tensors[1]
    decision = calibrate(prediction_table(logits, labels), accuracy=0.6)
    assert torch.equal(decision.decide(logits), decision.to(device).decide(logits.to(device)).cpu())


def test_the_label_monitor(device, no_pictures):
    far, near = LabelMonitor(), LabelMonitor()
    for monitor, accelerator in [(far, NAME), (near, "cpu")]:
        torch.manual_seed(0)
        trained(Toy(), loader(), 2, callbacks=[monitor], accelerator=accelerator)
    close(far.state_dict(), near.state_dict())


@pytest.mark.parametrize("kind", ["plain", "pooled text"])
def test_a_cached_backbone(device, kind):
    make_module, data = PROBES[kind]
    far, near = there(make_module, data(), stack=3), make_loop(make_module, data())
    assert "backbone is frozen" in str(far.estimate())
    assert_same_bank(far.run(), near.run(), tolerance=1e-4)
    truth = partial(ground_truth, far.run(), make_module(), data(40, seed=1))
    close(truth().values, truth(accelerator="cpu").values)


@pytest.mark.parametrize("name", ["multi-label", "variance", "language", "segmentation", "dice"])
def test_other_tasks(device, name, no_pictures, monkeypatch):
    monkeypatch.setattr("lit_attrib.callbacks.summarising.MOST_CLASSES", 4)
    case, results = modules.CASES[name], []
    train, queries, module = case.loader(24), case.loader(6, seed=1), case.make_module()
    for accelerator, place in [("gpu", None), ("cpu", "cpu")]:
        loop = make_loop(case.make_module, train, accelerator, accelerator=accelerator)
        trainer = Trainer(callbacks=[Diagnostics()], **QUIET | {"accelerator": place or NAME})
        found = blame(module, train, queries, loop, num_errors=2, device=place, extra_models=0)
        own = [*trainer.validate(module, queries, verbose=False)[0].values(), *found.scores.values.flatten().tolist()]
        own += found.prove(remove=2, runs=2)["margin"].tolist()
        own += audit(loop.run(), module, train, queries, accelerator=accelerator).queries["wrong"].tolist()
        for method, options in [("replay", {"checks": 0}), ("bm25" if case.kind == "tokens" else "similarity", {})]:
            own += attribute(method, module, train, queries, loop=loop, device=place, **options).values[:, 0].tolist()
        if case.kind == "tokens":
            own += attribute_tokens(module, train, queries, sample=0, query=0, device=place)["score"].tolist()
        results.append(own)
    assert results[0] == pytest.approx(results[1], rel=1e-2, abs=1e-3, nan_ok=True)
