import argparse
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from lit_attrib import attribute, load_scores
from lit_attrib.exceptions import InputError
from lit_attrib.storage.scores import Scores
from tests.toys import Toy, loader

VALUES = torch.arange(12.0).view(4, 3)
WRITERS = {
    "a.pt": lambda path: torch.save(VALUES, path),
    "with grad.PT": lambda path: torch.save(VALUES.clone().requires_grad_(), path),
    "keyed.pt": lambda path: torch.save({"scores": VALUES, "seconds": 3}, path),
    "a.npy": lambda path: np.save(path, VALUES.numpy()),
    "big-endian, by column.npy": lambda path: np.save(path, np.asfortranarray(VALUES.numpy().astype(">f4"))),
    "a.safetensors": lambda path: save_file({"anything": VALUES}, path, {"format": "pt"}),
    "ours.safetensors": Scores(VALUES, "loss").save,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_serves_as_an_attributor_and_a_cut_one_is_named(name):
    WRITERS[name](name)
    assert torch.equal(attribute(name, Toy(), loader(4), loader(3)).values, VALUES)
    whole = Path(name).read_bytes()
    for length in (0, 5, len(whole) - 7):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            load_scores(name)


def test_orientation_is_stated_or_given_but_never_guessed():
    torch.save(VALUES[:3], "square.pt")
    assert torch.equal(load_scores("square.pt").values, VALUES[:3])
    assert torch.equal(load_scores("square.pt", orientation="queries,train").values, VALUES[:3].T)
    Scores(VALUES, "loss").save("ours.safetensors")
    with safe_open("ours.safetensors", "pt") as file:
        stated = {"orientation": "train,queries", "sign": "positive_helps", "target": "loss"}
        assert file.metadata() == {"format": "lit_attrib.scores/1", "details": "{}"} | stated
    assert load_scores("ours.safetensors").target == "loss"
    with pytest.raises(InputError, match="Leave out orientation"):
        load_scores("ours.safetensors", orientation="queries,train")


def test_nothing_is_unpickled():
    torch.save(argparse.Namespace(scores=VALUES), "object.pt")
    np.save("object.npy", np.array([{}], dtype=object))
    for name in ("object.pt", "object.npy"):
        with pytest.raises(InputError, match="pickle"):
            load_scores(name)
