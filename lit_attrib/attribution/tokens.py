"""One training sample's score for one query, token by token."""

from collections.abc import Sequence

import pandas as pd
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from lit_attrib.attribution.attribute import isolated
from lit_attrib.attribution.influence import damping_of_recipe
from lit_attrib.attribution.kronecker import Curvature
from lit_attrib.attribution.layers import side_by_side, trainable
from lit_attrib.attribution.problem import AttributionProblem
from lit_attrib.capture.losses import OutputLoss, cell_losses, named_loss
from lit_attrib.capture.reader import Extract
from lit_attrib.capture.sources import Data
from lit_attrib.capture.targets import Target
from lit_attrib.exceptions import InputError
from lit_attrib.options import real_number, whole_number
from lit_attrib.samples.batches import class_names
from lit_attrib.samples.samples import Samples
from lit_attrib.samples.vocabulary import Vocabulary, token_numbers
from lit_attrib.tasks import Predictions, require_kind


def attribute_tokens(
    trained_module: LightningModule,
    train_data: Data,
    queries: Data,
    *,
    sample: int,
    query: int,
    target: Target = "margin",
    damping: float | None = None,
    extract: Extract | None = None,
    parameters: str | Sequence[str] | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
) -> pd.DataFrame:
    """How much training on each labelled token of one sample helps one query.

    `sample` and `query` are positions in their datasets, and all else is as in `attribute`.

    Returns:
        A row for each token: its `position`, `text`, `label` and `score`. The scores add up to the one that
        `attribute("ekfac", ...)` gives the pair.
    """
    damping = None if damping is None else real_number("damping", damping, above=0)
    with isolated(seed, trained_module, None, device):
        problem = AttributionProblem(
            trained_module, train_data, queries, target, None, extract, parameters, seed, device
        )
        require_kind(problem.kind, ["tokens"], "attribute_tokens", "Use attribute, which scores whole samples.")
        row, column = _place("sample", sample, problem.train), _place("query", query, problem.queries)
        source, loss = problem.gradients, problem.gradients.loss
        if not isinstance(loss, OutputLoss) or loss.function is not named_loss:
            raise InputError(
                "The training loss is no sum of the tokens' cross-entropies, so it cannot be split by token."
            )
        targets = source.backwards(source.targets(problem.measure, problem.queries.select([column])))
        direction = Curvature.of(problem, seed).solve(targets, 1, damping or damping_of_recipe(problem, 0))
        # The fused attention kernels have no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            predictions = next(loss.evaluator.predictions(problem.train.select([row])))
            slopes = _slopes(problem, cell_losses(predictions)[0], direction)
    scores = -slopes.cpu() * source.shares[row] / len(problem.train)
    owners = [problem.train.dataset, train_data, trained_module, problem.train.settings["collate_fn"]]
    return _frame(predictions, scores, problem.train.dataset[sample], owners)


def _place(name: str, index: int, samples: Samples) -> int:
    places = (samples.indices == whole_number(name, index, least=0)).nonzero()
    if not len(places):
        raise InputError(
            f"{name}={index} is none of its loader's {len(samples):,} samples. Give its position in the dataset."
        )
    return int(places[0, 0])


def _slopes(problem: AttributionProblem, losses: Tensor, direction: list[Tensor]) -> Tensor:
    """Of each of `losses` along a direction in the weights. Their weighted sum's slope is linear in the weights."""
    groups, weights = problem.gradients.groups, torch.ones_like(losses, requires_grad=True)
    layers = [*groups.factored.values(), *groups.layered.values()]
    parameters = [*(p for layer in layers for p in trainable(layer).values()), *groups.rest.values()]
    found = iter(torch.autograd.grad(losses, parameters, weights, create_graph=True, materialize_grads=True))
    parts = [side_by_side(layer, {name: next(found) for name in trainable(layer)}) for layer in layers]
    parts += [gradient.flatten() for gradient in found]
    slope = torch.stack([part.to(own) @ own[0] for part, own in zip(parts, direction, strict=True)]).sum()
    return torch.autograd.grad(slope, weights)[0]


def _frame(predictions: Predictions, scores: Tensor, sample: object, owners: list[object]) -> pd.DataFrame:
    outputs, labels, known = (part[0].detach().cpu() for part in predictions.aligned)
    positions, classes = known.nonzero()[:, 0].tolist(), max(outputs.shape[-1], 2)
    vocabulary, numbers, names = Vocabulary.find(owners), token_numbers(sample), class_names(owners, classes)
    are_words = vocabulary is not None and vocabulary.is_predicted_by(classes)
    texts = named = [
        names[label] if names else vocabulary[label] if vocabulary and are_words else str(label)
        for label in labels[known].tolist()
    ]
    if vocabulary is not None and not are_words and numbers is not None and len(numbers) > max(positions, default=0):
        texts = [vocabulary[numbers[position]] for position in positions]
    return pd.DataFrame({"position": positions, "text": texts, "label": named, "score": scores[known].numpy()})
