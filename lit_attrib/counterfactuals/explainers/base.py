"""ExplainerBase, and what our explainers share: their starting points, on which no other sample has any effect."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.glyphs import DIMENSIONS
from lit_attrib.counterfactuals.problem import ExplanationProblem, Generator
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number


class ExplainerBase(ABC):
    """Subclass it, set `num_explanations`, and write `explain_batch`."""

    num_explanations: int

    def setup(self, problem: ExplanationProblem) -> None:
        """Called once, before the first batch. Extend it for work that all batches share.

        `problem` is on the run's device. So are the latents' range, mean and std; their tables are on the CPU.
        """
        self.problem = problem
        self.train_mus, self.mus = problem.train_latents.cpu(), problem.val_latents.cpu()
        self.logits = problem.val_logits.cpu()
        self.mus_min, self.mus_max = problem.val_latents.aminmax(dim=0)
        # Latents are laid out with unit variance, so raw and standardised ones are the same.
        self.latent_mean, self.latent_std = torch.zeros_like(self.mus_min), torch.ones_like(self.mus_min)

    @abstractmethod
    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        """Return edited latents (B, num_explanations, 11), which the benchmark then bounds.

        Args:
            latents: (B, 11).
            logits: The classifier's, (B, 2).
            images: (B, 1, 32, 32) in [-1, 1].
            classifier: From images to logits.
            generator: From latents (N, 11) to images. Both are differentiable.
        """


def explanations(count: Any, *, shared_by: str | None = None) -> int:
    """`shared_by` names a method that deals the latent's dimensions out among the explanations."""
    if whole_number("num_explanations", count, least=1) > DIMENSIONS and shared_by:
        raise InputError(
            f"{shared_by} shares {DIMENSIONS} dimensions among its explanations, so num_explanations must be at most "
            f"{DIMENSIONS}, not {count}."
        )
    return int(count)


def staggered(latents: Tensor, count: int) -> Tensor:
    """`count` copies (B, count, 11) of each latent, 0.01 apart so that they can go different ways."""
    return latents[:, None] + 0.01 * torch.arange(count, device=latents.device)[:, None]


def random_streams(latents: Tensor, seed: int) -> list[np.random.Generator]:
    """One for each sample, seeded by the sample itself."""
    return [np.random.default_rng([seed, *latent.view(np.uint32)]) for latent in latents.detach().cpu().numpy()]


def normal_noise(streams: list[np.random.Generator], count: int, like: Tensor) -> Tensor:
    """(B, count, 11) draws from N(0, 1), with the type and device of the latents `like`."""
    return like.new_tensor(np.array([stream.standard_normal((count, like.shape[-1])) for stream in streams]))
