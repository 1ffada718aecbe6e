"""DiVE (Rodríguez et al., 2021), and xGEM (Joshi et al., 2018), which is a special case of it.

DiVE's masks have the shape (explanations, 11), and say what each explanation may move.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.counterfactuals.explainers.base import ExplainerBase, explanations, normal_noise, random_streams
from lit_attrib.counterfactuals.glyphs import DIMENSIONS
from lit_attrib.counterfactuals.problem import CHUNK, ExplanationProblem, Generator, require_gradients
from lit_attrib.exceptions import InputError
from lit_attrib.options import one_of, real_number, whole_number


class Dive(ExplainerBase):
    """Adam on sparse, mutually orthogonal changes towards the other class, each confined to dimensions of its own.

    Args:
        num_explanations: Per sample; at most 11 with a mask.
        lr: Adam's step size.
        num_iters: How many steps it takes.
        diversity_weight: Of the squared cosines between a sample's changes.
        lasso_weight: Of the changes' L1 norms.
        reconstruction_weight: Of the L1 distance between the images.
        method: Which dimensions explanation i may move. By the Fisher matrix of the predicted class: only its i-th
            spectral cluster ("fisher_spectral"), or all others ("fisher_spectral_inv"); all but the i-th chunk
            ("fisher_chunk") or the first i ("fisher_range") in order of importance. Without it: all but a random
            chunk ("random"), or all ("none").
    """

    def __init__(
        self,
        num_explanations: int = 10,
        lr: float = 0.1,
        num_iters: int = 50,
        diversity_weight: float = 1e-3,
        lasso_weight: float = 0.1,
        reconstruction_weight: float = 1e-4,
        method: str = "fisher_spectral",
    ) -> None:
        super().__init__()
        self.method = one_of("method", method, [*FROM_FISHER, "random", "none"])
        self.num_explanations = explanations(num_explanations, shared_by=None if method == "none" else method)
        if self.num_explanations == 1 and method in ("fisher_chunk", "fisher_spectral_inv", "random"):
            raise InputError(f"With one explanation, {method} would mask every dimension. Ask for at least 2.")
        self.lr, self.num_iters = real_number("lr", lr, above=0), whole_number("num_iters", num_iters, least=1)
        self.diversity_weight = real_number("diversity_weight", diversity_weight)
        self.lasso_weight = real_number("lasso_weight", lasso_weight)
        self.reconstruction_weight = real_number("reconstruction_weight", reconstruction_weight)

    def setup(self, problem: ExplanationProblem) -> None:
        super().setup(problem)
        require_gradients(problem)
        self._class_masks = np.ones((2, self.num_explanations, DIMENSIONS), bool)
        if make := FROM_FISHER.get(self.method):
            fishers = fisher_matrices(problem)
            self._class_masks = np.array([make(fisher, self.num_explanations, problem.seed) for fisher in fishers])

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        streams, count = random_streams(latents, self.problem.seed), self.num_explanations
        origins = latents.double()  # so that the optimiser's rounding, which varies with the batch, never reaches G
        free = (0.01 * normal_noise(streams, count, origins)).requires_grad_()
        mask = origins.new_tensor(self._masks(logits, streams))
        targets = (1 - logits.double().sigmoid())[:, None].expand(-1, count, -1)
        optimizer = torch.optim.Adam([free], self.lr)
        for _ in range(self.num_iters):
            changes = free * mask
            edited = generator((origins[:, None] + changes).flatten(0, 1))
            new_logits = classifier(edited).double().view_as(targets)
            attack = F.binary_cross_entropy_with_logits(new_logits, targets, reduction="none").mean(dim=(1, 2))
            penalty = self._penalty(changes, edited.unflatten(0, (-1, count)) - images[:, None])
            optimizer.zero_grad()
            (attack + penalty / mask.sum(dim=(1, 2)).clamp(min=1)).sum().backward()
            optimizer.step()
        return origins[:, None] + free.detach() * mask

    def _masks(self, logits: Tensor, streams: list[np.random.Generator]) -> np.ndarray:
        if self.method != "random":
            return self._class_masks[logits.argmax(dim=1).tolist()]
        return np.array([chunks(stream.permutation(DIMENSIONS), self.num_explanations) for stream in streams])

    def _penalty(self, changes: Tensor, image_changes: Tensor) -> Tensor:
        """One value for each sample."""
        directions = F.normalize(changes, dim=2)
        overlap = 2 * (directions @ directions.mT).triu(diagonal=1).square().sum(dim=(1, 2))
        return (
            self.lasso_weight * changes.abs().sum(dim=(1, 2))
            + self.reconstruction_weight * image_changes.abs().flatten(1).sum(dim=1)
            + self.diversity_weight * overlap
        )


class Xgem(Dive):
    """Descends towards the other class while staying near the image: Dive with no mask, lasso or diversity."""

    def __init__(
        self, num_explanations: int = 10, lr: float = 0.1, num_iters: int = 50, reconstruction_weight: float = 1e-3
    ) -> None:
        super().__init__(
            num_explanations,
            lr,
            num_iters,
            diversity_weight=0,
            lasso_weight=0,
            reconstruction_weight=reconstruction_weight,
            method="none",
        )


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
