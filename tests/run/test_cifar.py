import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lit_attrib.data import CIFAR10
from lit_attrib.data.cifar import CLASSES
from lit_attrib.exceptions import InputError


@pytest.fixture(autouse=True)
def both_layouts():
    """Forty pictures a split, whose red channel tells their class."""
    Path("binary").mkdir()
    for split, name in [("train", "data_batch_1.bin"), ("test", "test_batch.bin")]:
        records = np.random.default_rng(len(split)).integers(256, size=(40, 3073), dtype=np.uint8)
        records[:, :1025] = np.arange(40)[:, None] // 4
        records.tofile(f"binary/{name}")
        for number, record in enumerate(records):
            path = Path("folders", split, CLASSES[record[0]].title(), f"{number:02}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(record[1:].reshape(3, 32, 32).transpose(1, 2, 0)).save(path)


def test_both_layouts_give_the_same_cats_and_dogs():
    binary, folders = (CIFAR10(root, ["dog", "cat"], num_queries=5) for root in ("binary", "folders"))
    for data in (binary, folders):
        data.setup("fit")
    torch.testing.assert_close(binary.train_set.tensors, folders.train_set.tensors)
    images, labels = binary.train_set.tensors
    assert (255 * (images[:, 0, 0, 0] * 0.25 + 0.5)).round().tolist() == [[5, 3][label] for label in labels]
    assert (len(labels), len(binary.query_set)) == (8, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": "nowhere"}, "has no CIFAR-10"),
        ({"classes": ["cat", "cow"]}, "two or more of airplane"),
        ({"train_size": 41}, "only 40 such"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        CIFAR10(**{"root": "binary"} | options).setup("fit")


def test_the_experiment_in_small(run):
    run(
        "+experiment=lds_cifar2 data.root=binary num_queries=4 model.width=2 trainer.max_epochs=1 callbacks=none "
        "retrain.num_subsets=3 retrain.runs_per_subset=1 retrain.devices=1 retrain.stack=1 "
        "attributor=grad_dot output_dir=out"
    )
    results = json.loads(Path("out/results.json").read_text())
    assert results["retrain"]["models"] == 3 and results["lds"]["grad_dot"]["undefined"] == 0
