"""What any method must beat."""

import numpy as np
import torch
from torch import Tensor

from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.attribution.workbench import GradientSource


def random(problem: AttributionProblem) -> Tensor:
    """Noise, whose LDS is 0."""
    rng = np.random.default_rng([problem.seed, int(problem.queries.indices[0])])  # new for each block of queries
    return torch.from_numpy(rng.standard_normal((len(problem.train), len(problem.queries)), dtype=np.float32))


def grad_dot(problem: AttributionProblem) -> Tensor:
    """How much one gradient step on a training sample raises the query's target."""
    bench = GradientSource(problem)
    queries = bench.query_gradients()
    return torch.cat([block.inner(queries).cpu() for block in bench.train_gradients(bench.descent)])
