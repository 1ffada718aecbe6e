"""What any method must beat."""

import torch
from torch import Tensor

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import Workbench


def random(problem: AttributionProblem) -> Tensor:
    """Noise, whose LDS is 0."""
    generator = torch.Generator().manual_seed(problem.seed)
    return torch.randn(len(problem.train), len(problem.queries), generator=generator)


def grad_dot(problem: AttributionProblem) -> Tensor:
    """How much one gradient step on a training sample raises the query's target."""
    bench = Workbench(problem)
    queries = bench.query_gradients()
    return torch.cat([block.inner(queries).cpu() for block in bench.descent_directions()])
