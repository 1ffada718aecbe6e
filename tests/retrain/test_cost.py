"""A loop says what it will cost, and keeps to a time limit."""

import math
from types import SimpleNamespace

import pytest
from lightning.pytorch.callbacks import EarlyStopping

from lit_attrib import attribute, ground_truth
from lit_attrib.exceptions import InputError
from tests.retrain.test_cache import probe
from tests.retrain.test_stack import Manual, toy
from tests.toys import Blobs, Toy, assert_same_bank, loader, make_loop


@pytest.fixture
def clock(monkeypatch):
    """Only a training step takes time: a second."""
    now = SimpleNamespace(seconds=0.0)
    fake = SimpleNamespace(time=lambda: now.seconds, perf_counter=lambda: now.seconds)
    for module in ("estimate", "job", "loop", "retrainer"):
        monkeypatch.setattr(f"lit_attrib.retrain.{module}.time", fake)
    now.module = toy(on_train_batch_start=lambda *_: setattr(now, "seconds", now.seconds + 1))
    return now


@pytest.mark.parametrize("stack", [1, 4])
def test_the_estimate_is_what_the_run_then_takes(stack, clock, tmp_path):
    loop = make_loop(clock.module, loader(100), num_subsets=8, stack=stack, trainer={"max_epochs": 3})
    estimate, start = loop.estimate(), clock.seconds
    assert not list(tmp_path.iterdir()) and ("4 in each fit" if stack > 1 else "plain fit") in str(estimate)
    bank = loop.run()
    assert (estimate.models, estimate.seconds) == (8, clock.seconds - start) == (8, 8 / stack * 3 * 7)
    assert estimate.bytes == pytest.approx(sum(file.stat().st_size for file in bank.path.rglob("*.*")), rel=0.3)
    assert str(loop.estimate()) == "The bank is complete."


def test_the_estimate_says_what_is_cached_and_why_nothing_is_stacked():
    assert "backbone is frozen, and runs once for each sample" in str(make_loop(probe(30)).estimate())
    assert "self.backbone.eval()" in str(make_loop(probe(30, dropout=0.5)).estimate())
    assert "because the module optimises manually" in str(make_loop(Manual, stack="auto").estimate())
    endless = make_loop(data=Blobs(), stack=3, trainer={"max_epochs": -1, "callbacks": [EarlyStopping("val_loss")]})
    assert endless.estimate().seconds == math.inf and "unknown time" in str(endless.estimate())
    assert make_loop(data=Blobs(), store="outputs").estimate().bytes > 3 * 10 * (3 * 4 + 8)


@pytest.mark.parametrize(("stack", "finished"), [(1, 3), (2, 6)])
def test_no_fit_starts_after_the_time_limit_and_a_rerun_goes_on(stack, finished, clock):
    loop = make_loop(clock.module, num_subsets=8, stack=stack)
    assert loop.estimate().models == 8
    bank = loop.run(time_limit=20)  # a fit takes 8
    assert sum(path.exists() for path in bank.paths) == finished
    with pytest.warns(UserWarning, match="partial"):
        assert len(ground_truth(bank, Toy(), loader(4)).missing) == 8 - finished
    assert_same_bank(loop.run(), make_loop(clock.module, path="whole", num_subsets=8, stack=stack).run())


@pytest.mark.parametrize("limit", [0, -1, "10", True, math.nan])
def test_a_time_limit_is_a_positive_number(limit):
    with pytest.raises(InputError, match="time_limit"):
        make_loop().run(time_limit=limit)


def test_auto_shows_its_cost_first_and_trains_few_models_for_few_samples(capsys):
    loop = make_loop(data=loader(240), stack="auto")
    attribute("auto", Toy(), loader(240), loader(4), loop=loop)
    assert "Extra models: 10 models will take about" in capsys.readouterr().err
