"""Files laid out as other tools write them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from lit_attrib import ModelBank, calculate_lds_groundtruth, ground_truth, lds, load_scores
from lit_attrib.exceptions import InputError
from tests.datamodeling.test_lds import linear_world
from tests.toys import Toy, blobs, loader, make_loop, margins

SCORES, TRUTH = linear_world(noise=1)
BY_QUERY = SCORES.T.contiguous()


def trak(path, values=SCORES):
    np.lib.format.open_memmap(path, "w+", np.float16, tuple(values.shape))[:] = values.numpy()


TOOLS = {
    "dattri.pt": (lambda path: torch.save(SCORES, path), {}),
    "old.pt": (lambda path: torch.save(SCORES, path, _use_new_zipfile_serialization=False), {}),
    "trak.mmap": (trak, {}),
    "renamed.safetensors": (lambda path: save_file({"all_modules": BY_QUERY}, path), {}),
    "pairwise_scores.safetensors": (lambda path: save_file({"fc1": BY_QUERY - 1, "fc2": 0 * BY_QUERY + 1}, path), {}),
    "quanda.pt": (lambda path: torch.save(BY_QUERY, path), {"orientation": "queries,train"}),
    "quanda.npy": (lambda path: np.save(path, BY_QUERY.numpy()), {"orientation": "queries,train"}),
    "datamodels.pt": (lambda path: torch.save({"weight": SCORES, "bias": torch.zeros(4), "lam": 0.1}, path), {}),
    "harmful.pt": (lambda path: torch.save(-SCORES, path), {"negate": True}),
}


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("name", TOOLS)
def test_scores(name, mapped, monkeypatch):
    monkeypatch.setattr("lit_attrib.storage.scores._MAPPED_BYTES", 0 if mapped else 10**9)
    monkeypatch.setattr("lit_attrib.storage.scores._BLOCK", 25)
    write, options = TOOLS[name]
    write(name)
    scores = load_scores(name, **options)
    torch.testing.assert_close(scores.values.double(), SCORES, atol=2e-3, rtol=0)
    expected = scores.values.double()[TRUTH.subset_indices].sum(dim=1)
    torch.testing.assert_close(lds(scores, TRUTH).predicted, expected)
    scores.values.neg_()
    torch.testing.assert_close(lds(scores, TRUTH).predicted, -expected)


def test_kronfluences_folder_and_traks_unfinished_rows():
    Path("scores_run").mkdir()
    save_file({"all_modules": BY_QUERY}, "scores_run/pairwise_scores.safetensors")
    assert torch.equal(load_scores("scores_run").values, SCORES)
    trak("half.mmap", SCORES * (torch.arange(20) < 13)[:, None])
    with pytest.warns(UserWarning, match="7 rows"):
        load_scores("half.mmap")


def test_a_moved_bank_of_dattris():
    modules = [[Toy() for _ in range(2)] for _ in range(11)]
    for subset, runs in enumerate(modules):
        Path(f"moved/{subset}").mkdir(parents=True)
        Path(f"moved/{subset}/indices.txt").write_text(f"\ufeff{subset + 20}\r\n{subset}\r\n\r\n", encoding="utf-8")
        for run, module in enumerate(runs):
            torch.save(module.state_dict(), f"moved/{subset}/model_weights_{run}.pt")
    Path("moved/metadata.yml").write_text("subset_dir_map: {0: gone/0}")
    bank, (x, y) = ModelBank("moved"), blobs(5).tensors
    assert bank.subset_indices.tolist() == [[subset + 20, subset] for subset in range(11)]
    truth = ground_truth(bank, Toy(), loader(5))
    torch.testing.assert_close(truth.values[10, 1], margins(modules[10][1](x), y), atol=1e-5, rtol=0)
    rows = calculate_lds_groundtruth(Toy(), bank.paths, loader(5), lambda model, _: margins(model(x), y))
    torch.testing.assert_close(torch.stack(rows), truth.values.flatten(0, 1), atol=1e-5, rtol=0)
    assert lds(torch.randn(40, 5), truth).undefined == 0
    with pytest.raises(InputError, match="dattri's"):
        make_loop(path="moved").run()
    with pytest.raises(InputError, match="do not fit"):
        calculate_lds_groundtruth(nn.Linear(5, 3), bank.paths, loader(5), None)
