"""Latent-CF (Balasubramanian et al., 2020)."""

import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase, explanations, staggered
from lit_attrib.counterfactuals.problem import ExplanationProblem, Generator, logits_at, require_gradients
from lit_attrib.exceptions import InputError
from lit_attrib.options import real_number, whole_number


class LCF(ExplainerBase):
    """Plain gradient descent on |sigmoid(logit of the predicted class) - p|, for each counterfactual on its own.

    Args:
        num_explanations: Per sample.
        lr: The step size. It is large because the renderer's gradients are small near an embedding.
        num_iters: The most steps that it takes.
        p: The probability to which it pushes the predicted class.
        tolerance: How near to `p` a counterfactual stops.
    """

    def __init__(
        self, num_explanations: int = 10, lr: float = 10, num_iters: int = 50, p: float = 0.1, tolerance: float = 0.5
    ) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations)
        self.lr, self.num_iters = real_number("lr", lr, above=0), whole_number("num_iters", num_iters, least=1)
        self.p, self.tolerance = real_number("p", p, most=1), real_number("tolerance", tolerance, most=1)

    def setup(self, problem: ExplanationProblem) -> None:
        super().setup(problem)
        require_gradients(problem)
        if problem.val_logits.amax(dim=1).sigmoid().max() <= self.p + self.tolerance:
            raise InputError(
                "lcf would take no step: the sigmoid of every predicted logit is within tolerance of p already, as "
                "after a log-softmax. Have the classifier return plain logits, or lower tolerance."
            )

    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        points = staggered(latents, self.num_explanations).flatten(0, 1).double()
        predicted = logits.argmax(dim=1, keepdim=True).repeat_interleave(self.num_explanations, dim=0)
        moving = torch.arange(len(points), device=points.device)
        for _ in range(self.num_iters):
            current = points[moving].requires_grad_()
            own_logits = logits_at(current, classifier, generator).gather(1, predicted[moving])[:, 0]
            losses = (own_logits.double().sigmoid() - self.p).abs()
            (gradients,) = torch.autograd.grad(losses.sum(), current)
            far = losses > self.tolerance
            moving = moving[far]
            if not len(moving):
                break
            points[moving] -= self.lr * gradients[far]
        return points.unflatten(0, (-1, self.num_explanations))
