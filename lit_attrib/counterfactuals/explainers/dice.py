"""DiCE (Mothilal et al., 2020)."""

import numpy as np
import torch
from scipy.stats import median_abs_deviation
from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase, explanations, staggered
from lit_attrib.counterfactuals.problem import ExplanationProblem, Generator, logits_at, require_gradients
from lit_attrib.options import real_number, whole_number

_SMALL_MOVE, _PATIENCE = 1e-3, 10


class Dice(ExplainerBase):
    """Adam on a hinge loss towards the other class, with counterfactuals near the sample and far from each other.

    A sample stops when its loss hardly moves and all its counterfactuals have flipped, or at the tenth such small move.

    Args:
        num_explanations: Per sample.
        lr: Adam's step size.
        num_iters: The most steps that it takes.
        proximity_weight: Of the mean change, in units of each dimension's median absolute deviation.
        diversity_weight: Of the determinant of the counterfactuals' similarities.
    """

    def __init__(
        self,
        num_explanations: int = 10,
        lr: float = 0.1,
        num_iters: int = 50,
        proximity_weight: float = 1,
        diversity_weight: float = 1,
    ) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations)
        self.lr, self.num_iters = real_number("lr", lr, above=0), whole_number("num_iters", num_iters, least=1)
        self.proximity_weight = real_number("proximity_weight", proximity_weight)
        self.diversity_weight = real_number("diversity_weight", diversity_weight)

    def setup(self, problem: ExplanationProblem) -> None:
        super().setup(problem)
        require_gradients(problem)
        deviations = median_abs_deviation(self.train_mus.double().numpy())
        weights = np.where(deviations > 0, 1 / (deviations + 1e-3), 1)  # most samples share one of the two colours
        self._weights = torch.tensor(weights, device=problem.train_latents.device)

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        # In float64, the optimiser's rounding, which varies with the batch, never reaches G.
        points = staggered(latents, self.num_explanations).double().requires_grad_()
        found, optimizer = points.detach().clone(), torch.optim.Adam([points], self.lr)
        towards = 1 - 2 * logits.argmax(dim=1, keepdim=True)  # 1 if the target is class 1, else -1
        moving = torch.arange(len(latents), device=latents.device)
        previous, small_moves = found.new_full((len(latents),), torch.inf), torch.zeros_like(moving)
        for _ in range(self.num_iters):
            margins = towards[moving] * logits_at(points[moving], classifier, generator).double().diff()[..., 0]
            losses = self._losses(points[moving], latents[moving], margins)
            optimizer.zero_grad()
            losses.sum().backward()
            optimizer.step()
            small = (losses.detach() - previous).abs() <= _SMALL_MOVE
            small_moves = small_moves + small
            going = ~(small & (margins > 0).all(dim=1)) & (small_moves < _PATIENCE)
            moving, previous, small_moves = moving[going], losses.detach()[going], small_moves[going]
            if not len(moving):
                break
            found[moving] = points.detach()[moving]  # momentum carries the stopped ones on, so they are kept apart
        return found

    def _losses(self, points: Tensor, latents: Tensor, margins: Tensor) -> Tensor:
        """One value for each sample."""
        changes = self._weights * (points - latents[:, None])
        jitter = 1e-4 * torch.eye(self.num_explanations).to(points)
        diversity = torch.det(1 / (1 + torch.cdist(changes, changes, p=1)) + jitter)
        hinge, proximity = (1 - margins).relu().mean(dim=1), changes.abs().mean(dim=(1, 2))
        return hinge + self.proximity_weight * proximity - self.diversity_weight * diversity
