"""A top-level key that the user sets is used or refused, whoever's data it is."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

from tests.run.test_run import OWN, results
from tests.toys import Blobs, Toy, loader

HERE = "tests.run.test_shortcuts"
EVALUATE = f"{OWN} stages=evaluate logger=none callbacks=none output_dir=out"


class Sized:
    def __init__(self, batch_size=2, num_queries=12):
        super().__init__()
        self._loader = loader(num_queries, batch_size=batch_size)

    def val_dataloader(self):
        return self._loader


class Data(Sized, Blobs): ...


class Counting(Toy):
    def validation_step(self, batch, batch_idx):
        self.log("largest", float(len(batch[1])), reduce_fx="max")
        self.log("samples", float(len(batch[1])), reduce_fx="sum")


class Module(Sized, Counting): ...


DATA = f"{EVALUATE} model._target_={HERE}.Counting data._target_={HERE}.Data"
MODULE = (
    f"stages=evaluate logger=none callbacks=none output_dir=out model=custom model._target_={HERE}.Module data=module"
)


@pytest.mark.parametrize("command", [DATA, MODULE], ids=["data=custom", "data=module"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("batch_size=64 num_queries=70", (64, 70)),
        ("--config-dir own +experiment=mine", (5, 12)),
        ("+experiment=lds_mnist", (2, 12)),
    ],
)
def test_the_users_own_class_gets_what_the_user_set(command, given, expected, run):
    Path("own/experiment").mkdir(parents=True)
    OmegaConf.save({"batch_size": 5}, "own/experiment/mine.yaml")
    run(f"{given} {command}")
    assert (results()["metrics"]["largest"], results()["metrics"]["samples"]) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("batch_size=16", "tests.toys.Blobs makes the loaders and has no argument batch_size"),
        ("num_queries=5", "no argument num_queries"),
        ("data._target_=nowhere.Data batch_size=4", "data cannot be built"),
        ("min_accuracy=0.5", "Add stopping to callbacks"),
        ("n_clusters=5", "Add slices to callbacks"),
    ],
)
def test_a_key_that_nothing_would_read_is_refused(given, message, run):
    with pytest.raises(SystemExit, match=message):
        run(f"{EVALUATE} {given}")


def test_the_command_line_can_take_back_what_an_experiment_says(run):
    Path("own/experiment").mkdir(parents=True)
    OmegaConf.save({"batch_size": 5, "min_accuracy": 0.2}, "own/experiment/mine.yaml")
    run(f"--config-dir own +experiment=mine {DATA} +data.batch_size=3")
    assert results()["metrics"]["largest"] == 3
    # A saved config has its values in place, so the key no longer reaches them.
    with pytest.raises(SystemExit, match=r"Set data\.batch_size instead"):
        run(f"--config-path {Path('out').absolute()} --config-name config batch_size=4")
