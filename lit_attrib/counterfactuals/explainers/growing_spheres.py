"""Growing Spheres (Laugel et al., 2017)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lit_attrib.counterfactuals.explainers.base import ExplainerBase, explanations, random_streams
from lit_attrib.counterfactuals.glyphs import DIMENSIONS
from lit_attrib.counterfactuals.problem import Generator, logits_at
from lit_attrib.options import real_number, whole_number

# Whether each of the changes (n, 11) flips the class of its sample, which is given by its place (n,) in the batch.
Flips = Callable[[np.ndarray, np.ndarray], np.ndarray]

_SMALLEST_RADIUS, _MOST_SPHERES = 1e-6, 50


class GrowingSpheres(ExplainerBase):
    """Finds a ball in which nothing flips, samples ever larger spheres round it, and makes the first flips sparse.

    It needs no gradients. Where it finds too few flips, it returns the sample itself.

    Args:
        num_explanations: Per sample.
        n_candidates: How many points it tries at each radius.
        first_radius: Of the first ball.
        decrease_radius: What the ball's radius is divided by while something in it flips.
    """

    def __init__(
        self, num_explanations: int = 10, n_candidates: int = 50, first_radius: float = 10, decrease_radius: float = 2
    ) -> None:
        super().__init__()
        self.num_explanations = explanations(num_explanations)
        self.n_candidates = whole_number("n_candidates", n_candidates, least=1)
        self.first_radius = real_number("first_radius", first_radius, above=0)
        self.decrease_radius = real_number("decrease_radius", decrease_radius, above=1)

    @torch.no_grad()
    def explain_batch(
        self, latents: Tensor, logits: Tensor, images: Tensor, classifier: nn.Module, generator: Generator
    ) -> Tensor:
        def flips(samples: np.ndarray, changes: np.ndarray) -> np.ndarray:
            rows = torch.tensor(samples, device=latents.device)
            new_logits = logits_at(latents[rows] + latents.new_tensor(changes), classifier, generator)
            return (new_logits.argmax(dim=1) != logits[rows].argmax(dim=1)).cpu().numpy()

        streams = random_streams(latents, self.problem.seed)
        changes = self._grow(self._shrink(streams, flips), streams, flips)
        return latents[:, None] + latents.new_tensor(_sparse(changes, flips))

    def _shrink(self, streams: list[np.random.Generator], flips: Flips) -> np.ndarray:
        """For each sample, the radius of a ball in which no candidate flipped, or one below the smallest."""
        radii, samples = np.full(len(streams), self.first_radius), np.arange(len(streams))
        while len(samples):
            depths = np.array([streams[sample].random(self.n_candidates) for sample in samples]) ** (1 / DIMENSIONS)
            _, flipped = self._try(samples, radii[samples, None] * depths, streams, flips)
            samples = samples[flipped.any(axis=1)]
            radii[samples] /= self.decrease_radius
            samples = samples[radii[samples] >= _SMALLEST_RADIUS]
        return radii

    def _grow(self, radii: np.ndarray, streams: list[np.random.Generator], flips: Flips) -> np.ndarray:
        """The changes (B, k, 11) that flip on the first sphere where any does, padded with zeros."""
        found = np.zeros((len(streams), self.num_explanations, DIMENSIONS))
        samples = np.flatnonzero(radii >= _SMALLEST_RADIUS)
        for sphere in range(_MOST_SPHERES):
            if not len(samples):
                break
            changes, flipped = self._try(samples, (1.5 + sphere) * radii[samples, None], streams, flips)
            for sample, tried, hits in zip(samples, changes, flipped, strict=True):
                nearest = tried[hits][: self.num_explanations]  # on one sphere, all are equally near
                found[sample, : len(nearest)] = nearest
            samples = samples[~flipped.any(axis=1)]
        return found

    def _try(
        self, samples: np.ndarray, lengths: np.ndarray, streams: list[np.random.Generator], flips: Flips
    ) -> tuple[np.ndarray, np.ndarray]:
        """Changes (samples, n_candidates, 11) of these lengths in random directions, and which of them flip."""
        changes = np.array([streams[sample].standard_normal((self.n_candidates, DIMENSIONS)) for sample in samples])
        changes *= (lengths / np.linalg.norm(changes, axis=2))[..., None]
        flipped = flips(samples.repeat(self.n_candidates), changes.reshape(-1, DIMENSIONS))
        return changes, flipped.reshape(len(samples), -1)


def _sparse(changes: np.ndarray, flips: Flips) -> np.ndarray:
    """Undo each change's coordinates, smallest first, wherever the flip survives that."""
    samples, columns = np.nonzero(changes.any(axis=2))
    if not len(samples):
        return changes
    for coordinates in np.abs(changes[samples, columns]).argsort(axis=1).T:
        trials = changes[samples, columns] * (np.arange(DIMENSIONS) != coordinates[:, None])
        survive = flips(samples, trials)
        changes[samples[survive], columns[survive]] = trials[survive]
    return changes
