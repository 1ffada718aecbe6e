"""The baseline that looks at nothing."""

from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase
from lit_attrib.counterfactuals.explainers.options import explanations
from lit_attrib.counterfactuals.explainers.starts import normal_noise, random_streams
from lit_attrib.counterfactuals.problem import Generator


class Noise(ExplainerBase):
    """Adds N(0, 1) noise to every dimension. A method that scores less has gained nothing from the classifier."""

    def __init__(self, num_explanations: int = 10) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations)

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        streams = random_streams(latents, self.problem.seed)
        return latents[:, None] + normal_noise(streams, self.num_explanations, latents)
