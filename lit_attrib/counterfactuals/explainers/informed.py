"""Informed search."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase
from lit_attrib.counterfactuals.explainers.options import explanations
from lit_attrib.counterfactuals.explainers.starts import random_streams
from lit_attrib.counterfactuals.latents import FONT
from lit_attrib.counterfactuals.problem import Generator


class InformedSearch(ExplainerBase):
    """The reference that knows the bias: it swaps the font for one of the other class's, and moves nothing else."""

    def __init__(self, num_explanations: int = 10) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations)

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        fonts, streams = self.problem.correlated_fonts, random_streams(latents, self.problem.seed)
        draws = np.array([stream.integers(fonts.shape[1], size=self.num_explanations) for stream in streams])
        edited = latents[:, None].repeat(1, self.num_explanations, 1)
        edited[..., FONT] = fonts[1 - logits.argmax(dim=1, keepdim=True), torch.tensor(draws, device=fonts.device)]
        return edited
