"""StylEx's AttFind (Lang et al., 2021)."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase, explanations, staggered
from lit_attrib.counterfactuals.glyphs import DIMENSIONS
from lit_attrib.counterfactuals.problem import ExplanationProblem, Generator, logits_at
from lit_attrib.options import one_of, real_number

_REFERENCES = 256  # validation samples of each predicted class, on which the moves are ranked


class Stylex(ExplainerBase):
    """Ranks moves of a single coordinate by how far they raise the other class's logit, and applies the best.

    Args:
        num_explanations: Per sample, and so the number of moves; at most 11.
        t: The rise at which a move has explained a sample, which then has no say in the next picks.
        shift_size: How much of the way to its minimum or maximum a coordinate moves.
        strategy: "independent" gives each explanation one move. "subset" adds them up until the class flips.
    """

    def __init__(
        self, num_explanations: int = 10, t: float = 0.3, shift_size: float = 0.8, strategy: str = "independent"
    ) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations, shared_by="stylex")
        self.t, self.shift_size = real_number("t", t), real_number("shift_size", shift_size, above=0)
        self.strategy = one_of("strategy", strategy, ("independent", "subset"))

    @torch.no_grad()
    def setup(self, problem: ExplanationProblem) -> None:
        super().setup(problem)
        # Move 2c takes coordinate c towards its minimum, and move 2c + 1 towards its maximum.
        self._limits = torch.stack(problem.val_latents.aminmax(dim=0), dim=1).flatten()
        classes = problem.val_logits.argmax(dim=1)
        self._picks = classes.new_zeros(2, self.num_explanations)
        for predicted in classes.unique().tolist():
            latents = problem.val_latents[classes == predicted][:_REFERENCES, None]
            before = problem.val_logits[classes == predicted][:_REFERENCES, None]
            moved = self._move(latents, torch.arange(2 * DIMENSIONS, device=latents.device))
            gains = (logits_at(moved, problem.classifier, problem.generator) - before)[..., 1 - predicted]
            picks = rank_moves(gains.cpu().double().numpy(), self.num_explanations, self.t)
            self._picks[predicted] = torch.tensor(picks)

    @torch.no_grad()
    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        points, predicted = staggered(latents, self.num_explanations), logits.argmax(dim=1)
        if self.strategy == "independent":
            return self._move(points, self._picks[predicted])
        unflipped = torch.ones_like(points[..., 0], dtype=torch.bool)
        for moves in self._picks[predicted].split(1, dim=1):
            points = torch.where(unflipped[..., None], self._move(points, moves), points)
            unflipped &= logits_at(points, classifier, generator).argmax(dim=2) == predicted[:, None]
        return points

    def _move(self, points: Tensor, moves: Tensor) -> Tensor:
        """Apply `moves` (...) to `points` (..., 11); the two broadcast."""
        chosen = moves[..., None] // 2 == torch.arange(DIMENSIONS, device=points.device)
        return points + chosen * self.shift_size * (self._limits[moves][..., None] - points)


def rank_moves(gains: np.ndarray, count: int, enough: float) -> list[int]:
    """`count` moves of different coordinates, each the best for the samples that the earlier ones left unexplained.

    `gains` is (samples, moves). Once every sample is explained, they all count again. A coordinate that gains in both
    directions says nothing about the class, so it is picked only when no other is left.
    """
    picks: list[int] = []
    unexplained, coordinates = np.ones(len(gains), bool), np.arange(gains.shape[1]) // 2
    while len(picks) < count:
        means = gains[unexplained].mean(axis=0)
        both_ways = (means.reshape(-1, 2) > 0).all(axis=1)[coordinates]
        retired = np.isin(coordinates, coordinates[picks])
        picks.append(int(np.lexsort([-means, both_ways, retired])[0]))
        unexplained &= gains[:, picks[-1]] < enough
        unexplained |= not unexplained.any()
    return picks
