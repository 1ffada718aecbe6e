"""What any method must beat."""

import numpy as np
import torch
from torch import Tensor

from lit_attrib.attribution.problem import AttributionProblem


def random(problem: AttributionProblem) -> Tensor:
    """Noise, whose LDS is 0."""
    rng = np.random.default_rng([problem.seed, int(problem.queries.indices[0])])  # new for each block of queries
    return torch.from_numpy(rng.standard_normal((len(problem.train), len(problem.queries)), dtype=np.float32))


def grad_dot(problem: AttributionProblem) -> Tensor:
    """How much one gradient step on a training sample raises the query's target."""
    source, queries = problem.gradients, problem.query_gradients()
    return torch.cat([block.inner(queries).cpu() for block in source.blocks(source.descent())])
