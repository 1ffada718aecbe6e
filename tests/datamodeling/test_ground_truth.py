from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import calculate_lds_groundtruth, ground_truth, linear_datamodeling_score, retrain_subset
from lit_attrib.exceptions import InputError, RetrainError
from tests.toys import Blobs, Toy, assert_same_bank, blobs, loader, make_loop, margins, smooth_net


@pytest.mark.parametrize(("precision", "dtype"), [("32-true", torch.float32), ("64-true", torch.float64)])
def test_a_reloaded_model_gives_its_row(precision, dtype):
    bank = make_loop(runs_per_subset=2, stack=4, trainer={"precision": precision}).run()
    truth = ground_truth("bank", Toy(), Blobs())
    module, (x, y) = Toy().to(dtype), blobs(10, seed=1).tensors
    module.load_state_dict(load_file(bank.paths[2 * 2 + 1]))
    assert truth.values.shape == (3, 2, 10) and truth.query_indices.tolist() == list(range(10))
    torch.testing.assert_close(
        truth.values[2, 1], margins(module(x.to(dtype)), y), rtol=0, atol=100 * torch.finfo(dtype).eps
    )


def test_keys_with_another_prefix_never_leave_random_weights():
    bank = make_loop().run()
    with pytest.raises(InputError, match=r"do not fit.*Missing key"):
        ground_truth(bank, Toy(make_net=lambda: nn.Sequential(smooth_net())), Blobs())
    with pytest.raises(InputError, match=r"do not fit.*net\.0\.weight"):
        calculate_lds_groundtruth(smooth_net(), bank.paths, loader(), lambda model, queries: None)


def fit_mean(loader):
    """The weight is the mean of the subset, so every target is exactly linear in the samples."""
    model = nn.Linear(3, 1, bias=False)
    model.weight.data = torch.cat([x for x, _ in loader]).mean(dim=0, keepdim=True)
    return model


@pytest.mark.parametrize("devices", [1, 2])
def test_the_plain_functions_reach_one_on_a_linear_learner(devices):
    x, queries = torch.randn(40, 3), torch.randn(7, 3)
    data = DataLoader(TensorDataset(x, x), 8, shuffle=True)
    bank = retrain_subset(fit_mean, "bank", retrain_num=12, expectation_sample=2, dataloader=data, devices=devices)
    shuffled = DataLoader(queries, 3, shuffle=True, drop_last=True)
    truth = calculate_lds_groundtruth(
        nn.Linear(3, 1, bias=False), bank.paths, shuffled, lambda m, q: torch.cat([*map(m, q)])
    )
    assert len(truth) == 24
    torch.testing.assert_close(truth[5], queries @ x[bank.subset_indices[2]].mean(0))
    assert linear_datamodeling_score(x @ queries.T, truth, bank.subset_indices) == (pytest.approx(1), 1 / 1001)


def test_a_training_function_gets_epochs_and_seed_and_resumes():
    calls = []

    def train(loader, epochs, seed, lr=0.1):
        calls.append((len(loader.dataset), epochs, seed))
        net = smooth_net()
        optimizer = torch.optim.SGD(net.parameters(), lr=lr)
        for x, y in loader:
            F.cross_entropy(net(x), y).backward()
            optimizer.step()
        return net

    run = partial(
        retrain_subset,
        ratio=0.25,
        epochs=3,
        retrain_num=2,
        expectation_sample=2,
        dataloader=loader(shuffle=True),
        devices=1,
    )
    bank = run(train, "bank")
    run(train, "bank")
    assert [call[:2] for call in calls] == [(16, 3)] * 4 and len(set(calls)) == 4
    assert_same_bank(bank, run(train, "again"))
    with pytest.raises(InputError, match=r"train_func\.lr: None in the bank, 0\.2 now"):
        run(partial(train, lr=0.2), "bank")
    with pytest.raises(InputError, match=r"train_func\.epochs: 3 in the bank, 4 now"):
        run(train, "bank", epochs=4)
    with pytest.raises(RetrainError, match="must return the trained model"):
        run(lambda loader: None, "other")
