"""ExplainerBase."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.problem import ExplanationProblem, Generator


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
