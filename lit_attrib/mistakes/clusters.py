"""Clusters learnt on one half of the samples. Nothing here sees a label."""

import warnings
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from lit_attrib.options import one_of, whole_number

Reduction = Literal["pca", "tsne"]
FEWEST_SAMPLES = 4
_COMPONENTS = 50
_SAMPLES_PER_CLUSTER = 16  # in each half, on average; with fewer, neither a vote nor an error rate says much
_ITERATIONS = 50  # K-means needs more as samples grow, so a limit keeps its time linear


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each array has a row per sample."""

    count: int
    held_out: np.ndarray  # whether it is in the half that nothing was learnt from
    points: np.ndarray  # its reduced features
    assignment: np.ndarray  # the number of its nearest centre
    distances: np.ndarray  # to that centre


def check_options(n_clusters: int, reduction: str, seed: int) -> None:
    whole_number("n_clusters", n_clusters, least=1)
    whole_number("seed", seed, least=0)
    one_of("reduction", reduction, get_args(Reduction))


def cluster(features: np.ndarray, n_clusters: int, reduction: Reduction, seed: int) -> Clusters:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    check_options(n_clusters, reduction, seed)
    held_out = np.random.default_rng(seed).permutation(len(features)) % 2 == 1
    points = _principal_components(features, ~held_out, seed)
    if reduction == "tsne":  # which cannot place new points, so it sees the features of both halves
        points = tsne(points, seed)
    count = max(1, min(n_clusters, int((~held_out).sum()) // _SAMPLES_PER_CLUSTER))
    kmeans = KMeans(count, n_init=1, max_iter=_ITERATIONS, random_state=_random_state(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # few distinct points, which only leaves clusters empty
        assignment = kmeans.fit(points[~held_out]).predict(points).astype(np.int64)
    distances = np.linalg.norm(points - kmeans.cluster_centers_[assignment], axis=1)
    return Clusters(count, held_out, points, assignment, distances)


def tsne(points: np.ndarray, seed: int) -> np.ndarray:
    """A map (samples, 2) of at least `FEWEST_SAMPLES` points."""
    from sklearn.manifold import TSNE

    # A start from principal components would divide by zero where all points coincide.
    perplexity = min(30, (len(points) - 1) / 3)
    return TSNE(perplexity=perplexity, init="random", random_state=_random_state(seed)).fit_transform(points)


def _principal_components(features: np.ndarray, learn_from: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.decomposition import PCA

    # Centred here, because PCA takes the mean off its float32 covariance afterwards, and small spreads would drown.
    centred = features - features[learn_from].mean(axis=0)
    if features.shape[1] <= _COMPONENTS:
        return centred
    pca = PCA(min(_COMPONENTS, int(learn_from.sum())), random_state=_random_state(seed))
    with np.errstate(invalid="ignore"):  # constant features have no share of variance to explain
        return pca.fit(centred[learn_from]).transform(centred)


def _random_state(seed: int) -> int:
    """scikit-learn takes 32 bits."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0])
