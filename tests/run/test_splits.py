"""Every stage of every run sees the split that the retraining loop sees."""

import pytest
import torch
from lightning.pytorch import LightningDataModule, seed_everything
from torch import nn
from torch.utils.data import DataLoader, random_split

from lit_attrib import PredictionTable
from tests.run.test_run import SMALL, results
from tests.toys import Toy, blobs, smooth_net

HERE = "tests.run.test_splits"
FAST = f"{SMALL} logger=none"

pytestmark = pytest.mark.usefixtures("no_pictures")


class Splitting:
    """Splits its data with no seed, in the hook that `where` names."""

    def __init__(self, where, **options):
        super().__init__(**options)
        self._where = where
        self._split_in("init")

    def prepare_data(self):
        self._split_in("prepare_data")

    def setup(self, stage):
        self._split_in("setup")
        self._split_in(stage)

    def train_dataloader(self):
        return DataLoader(self._parts[0], 8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self._parts[1], 8)

    def _split_in(self, hook):
        if hook == self._where:
            self._parts = random_split(blobs(64), [48, 16])


class Data(Splitting, LightningDataModule): ...


class Module(Splitting, Toy): ...


class LateHead(Module):
    def __init__(self):
        super().__init__("init", lr=0.0, make_net=lambda: nn.Sequential(nn.Linear(5, 8), nn.Linear(8, 5)))

    def setup(self, stage):
        nn.init.ones_(self.net[0].weight)  # as if pretrained
        self.net.append(smooth_net())


def held_out(folder):
    return set(PredictionTable.load(f"{folder}/predictions.safetensors").source_index.tolist())


@pytest.mark.parametrize(
    ("owner", "where"),
    [*(("data", where) for where in ("init", "prepare_data", "setup", "fit")), ("model", "init"), ("model", "setup")],
)
def test_a_checkpoint_is_evaluated_on_the_rows_that_the_loop_and_its_fit_held_out(owner, where, run):
    own = {
        "data": f"model._target_=tests.toys.Toy data=custom data._target_={HERE}.Data +data.where={where}",
        "model": f"model._target_={HERE}.Module data=module +model.where={where}",
    }
    command = f"{FAST} model=custom {own[owner]} callbacks=classification"
    run(f"{command} stages=fit seed=3 output_dir=fit")
    run(f"{command} stages=evaluate seed=4 checkpoint=fit/model.ckpt output_dir=out")

    torch.manual_seed(0)
    if (owner, where) == ("model", "init"):
        smooth_net()  # which draws first
    expected = set(torch.randperm(64)[48:].tolist())
    assert held_out("fit") == held_out("out") == expected
    assert results()["metrics"]["val_loss"] == pytest.approx(results("fit")["metrics"]["val_loss"])


def test_the_runs_seed_still_draws_the_weights_of_a_module_that_holds_the_data(run):
    own = f"model=custom model._target_={HERE}.LateHead data=module"
    run(f"{FAST} {own} stages=fit callbacks=none seed=3 output_dir=out")
    seed_everything(3, verbose=False)
    plain = LateHead()
    plain.setup("fit")
    found = torch.load("out/model.ckpt", weights_only=True)["state_dict"]
    torch.testing.assert_close(found, plain.state_dict(), atol=0, rtol=0)


def test_the_digits_keep_the_split_of_the_run_that_made_the_checkpoint(run):
    command = f"{FAST} data.train_size=200 num_queries=50 callbacks=none"
    run(f"{command} stages=fit seed=3 output_dir=fit")
    run(f"{command} stages=evaluate checkpoint=fit/model.ckpt output_dir=out")
    assert results()["metrics"]["test/loss"] == pytest.approx(results("fit")["metrics"]["test/loss"])
