"""The LDS of a method of your own, with a plain PyTorch training function."""

import torch
from sklearn.datasets import load_breast_cancer
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib import calculate_lds_groundtruth, linear_datamodeling_score, retrain_subset

features, labels = (torch.tensor(array).float() for array in load_breast_cancer(return_X_y=True))
features, signs = (features - features.mean(0)) / features.std(0), 2 * labels - 1
train = DataLoader(TensorDataset(features[:500], signs[:500]), 50, shuffle=True)
queries = DataLoader(TensorDataset(features[500:], signs[500:]), 100)


def train_func(loader, epochs):
    model = nn.Linear(30, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)
    for _ in range(epochs):
        for x, sign in loader:
            optimizer.zero_grad()
            F.softplus(-sign * model(x)[:, 0]).mean().backward()
            optimizer.step()
    return model


def margins(model, loader):
    return torch.cat([sign * model(x)[:, 0] for x, sign in loader])


bank = retrain_subset(train_func, "runs/plain", epochs=20, retrain_num=40, expectation_sample=2, dataloader=train)
truth = calculate_lds_groundtruth(nn.Linear(30, 1, bias=False), bank.paths, queries, margins)

# The method under test: a sample helps the queries that resemble it, and more so the harder it is.
torch.manual_seed(0)
signed, hardness = signs[:, None] * features, torch.sigmoid(-margins(train_func(train, 20), [train.dataset.tensors]))
scores = hardness[:, None] * (signed[:500] @ signed[500:].T)
correlation, p_value = linear_datamodeling_score(scores, truth, bank.subset_indices)
print(f"LDS {correlation:.2f}, p = {p_value:.3f}")
