"""DiVE's masks (count, 11), which say what each explanation may move."""

import warnings
from collections.abc import Callable

import numpy as np
import torch

from lit_attrib.counterfactuals.latents import DIMENSIONS
from lit_attrib.counterfactuals.problem import CHUNK, ExplanationProblem


def fisher_matrices(problem: ExplanationProblem) -> np.ndarray:
    """For each class, the sum over the training latents of g g^T, where g is the gradient of its logit."""
    fishers = np.zeros((2, DIMENSIONS, DIMENSIONS))
    for part in problem.train_latents.split(CHUNK):
        latents = part.clone().requires_grad_()
        for label, total in enumerate(problem.classifier(problem.generator(latents)).sum(dim=0)):
            gradients = torch.autograd.grad(total, latents, retain_graph=True)[0].cpu().double().numpy()
            fishers[label] += gradients.T @ gradients
    return fishers


def chunks(order: np.ndarray, count: int) -> np.ndarray:
    """Explanation i may move all but the i-th run of dimensions in `order`."""
    return np.argsort(order) // (DIMENSIONS // count) != np.arange(count)[:, None]


def _by_importance(fisher: np.ndarray) -> np.ndarray:
    return np.argsort(-fisher.diagonal(), kind="stable")


def _clusters(fisher: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import spectral_clustering  # late, because it takes a second to import

    affinity = (fisher - fisher.min()) / (np.ptp(fisher) or 1)
    with warnings.catch_warnings():
        # Colour has no gradient, so it may hang on no other dimension; and 11 clusters are too many for ARPACK.
        warnings.filterwarnings("ignore", "Graph is not fully connected|k >= N")
        labels = spectral_clustering(affinity, n_clusters=count, random_state=seed)
    return labels == np.arange(count)[:, None]


FROM_FISHER: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "fisher_spectral": _clusters,
    "fisher_spectral_inv": lambda fisher, count, seed: ~_clusters(fisher, count, seed),
    "fisher_chunk": lambda fisher, count, _: chunks(_by_importance(fisher), count),
    "fisher_range": lambda fisher, count, _: np.argsort(_by_importance(fisher)) >= np.arange(count)[:, None],
}
