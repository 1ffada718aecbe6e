"""The kernel of a network of linear layers, made more like that of its whole training than of its last step."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import MOST_INPUTS

_LEVELLED, _KEPT = 20, 256  # principal components of a layer's inputs


def levelling(observed: Gradients, classes: int) -> Callable[[Gradients], Gradients]:
    """Level the strongest directions of each layer's inputs, to which the layers after it soon adapt.

    Each layer's share of the kernel then goes by the root of its size.
    """
    only_the_head = len(observed.terms) == 1 and observed.terms[0][0].shape[1] <= classes
    if only_the_head or any(len(term) == 1 or term[1].shape[1] > MOST_INPUTS for term in observed.terms):
        return lambda gradients: gradients
    transforms = [_transform(*term) for term in observed.terms]
    return lambda gradients: Gradients(
        [[at_output, inputs @ own] for (at_output, inputs), own in zip(gradients.terms, transforms, strict=True)]
    )


def _transform(at_output: Tensor, inputs: Tensor) -> Tensor:
    tiny = torch.finfo(inputs.dtype).eps  # for a layer whose units are all dead
    variances, components = torch.linalg.eigh(inputs.T @ inputs)
    level = variances[-_LEVELLED:][0].clamp(min=variances[-1] / 100) + tiny
    transform = (components * (variances.clamp(min=0) + level).rsqrt())[:, -_KEPT:]
    diagonal = Gradients([[at_output, inputs @ transform]]).squares().mean()
    return transform * ((at_output.shape[1] * inputs.shape[1]) ** 0.5 / (diagonal + tiny**2)).sqrt()
