"""The two references between which a method should score: one knows the bias, and one looks at nothing."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase, explanations, normal_noise, random_streams
from lit_attrib.counterfactuals.glyphs import FONT
from lit_attrib.counterfactuals.problem import Generator


class _Reference(ExplainerBase):
    def __init__(self, num_explanations: int = 10) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations)


class InformedSearch(_Reference):
    """The reference that knows the bias: it swaps the font for one of the other class's, and moves nothing else."""

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        fonts, streams = self.problem.correlated_fonts, random_streams(latents, self.problem.seed)
        draws = np.array([stream.integers(fonts.shape[1], size=self.num_explanations) for stream in streams])
        edited = latents[:, None].repeat(1, self.num_explanations, 1)
        edited[..., FONT] = fonts[1 - logits.argmax(dim=1, keepdim=True), torch.tensor(draws, device=fonts.device)]
        return edited


class Noise(_Reference):
    """Adds N(0, 1) noise to every dimension. A method that scores less has gained nothing from the classifier."""

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        streams = random_streams(latents, self.problem.seed)
        return latents[:, None] + normal_noise(streams, self.num_explanations, latents)
