"""How much each training sample helps its own prediction."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lit_attrib.attribution.attribute import BLOCK, Attributor, isolated, resolve, solve
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.losses import PerSample
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data, training_source
from lit_attrib.capture.targets import Target
from lit_attrib.retrain.loop import SubsetRetrainLoop
from lit_attrib.samples.samples import Samples


def self_influence(
    trained_module: LightningModule,
    train_data: Data,
    target: Target = "loss",
    loop: SubsetRetrainLoop | None = None,
    *,
    attributor: Attributor | str = "influence",
    extract: Extract | None = None,
    parameters: str | list[str] | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    loss: PerSample | None = None,
    **options: Any,
) -> Tensor:
    """Each training sample's score for itself as the query. It is high for mislabelled and for unusual samples.

    The arguments are those of `attribute`. There is one value for each sample of the dataset, and 0 for those outside
    the loader's sampler. The time grows with the square of their number.
    """
    method = resolve(attributor, options)
    with isolated(seed, trained_module, loop, device):
        queries = Samples.of(training_source(train_data, trained_module).loader).distinct().loader
        problem = AttributionProblem(
            trained_module, train_data, queries, target, loop, extract, parameters, seed, device, loss
        )
        found, indices = torch.zeros(problem.train_size, dtype=torch.float64), problem.queries.indices
        for block in torch.arange(len(indices)).split(max(1, BLOCK // problem.train_size)):
            scores = solve(problem.about(block), method, options).values
            found[indices[block]] = scores[indices[block], torch.arange(len(block))].double()
    return found
