"""Each method on a linear classifier of the latent itself, where its answer can be worked out."""

import numpy as np
import pytest
import torch
from scipy import special
from torch import nn

from lit_attrib.counterfactuals.explainers import dive
from lit_attrib.counterfactuals.explainers.base import normal_noise, random_streams
from lit_attrib.counterfactuals.explainers.registry import make_explainer
from lit_attrib.counterfactuals.explainers.stylex import rank_moves
from lit_attrib.counterfactuals.problem import ExplanationProblem
from lit_attrib.exceptions import InputError

SLOPE = torch.tensor([0.1, -0.2, 0.3, -0.4, 0.5, -0.6, 0, 0.7, -0.8, 0.9, -1])


def generator(latents):
    return latents.float().view(-1, 1, 1, 11)


def linear(weight=None):
    classifier = nn.Sequential(nn.Flatten(), nn.Linear(11, 2, bias=False)).requires_grad_(False)
    classifier[1].weight.copy_(torch.stack([-SLOPE, SLOPE]) if weight is None else weight)
    latents = torch.randn(101, 11)
    latents[:, 6] = latents[:, 6].sign()
    return ExplanationProblem(classifier, generator, latents, latents, classifier(latents), torch.randn(2, 3, 3), 0)


def explain(name, problem, size=4, **options):
    explainer = make_explainer(name, options)[1]
    explainer.setup(problem)
    latents, logits = problem.val_latents[:size], problem.val_logits[:size]
    assert size < 4 or len(logits.argmax(dim=1).unique()) == 2 or not logits.any()
    return latents, explainer.explain_batch(latents, logits, generator(latents), problem.classifier, generator).float()


def flipped(latents, edited):
    return (edited @ SLOPE).sign() != (latents @ SLOPE).sign()[:, None]


def test_the_fisher_matrix_of_a_linear_logit():
    weight = torch.randn(2, 11)
    expected = 101 * weight[:, :, None] * weight[:, None]
    np.testing.assert_allclose(dive.fisher_matrices(linear(weight)), expected, rtol=1e-5)


def frozen(method, fisher, count):
    return [np.flatnonzero(~row).tolist() for row in dive.FROM_FISHER[method](fisher, count, 0)]


def test_masks_by_importance_and_by_cluster():
    ranked = np.diag([5, 10, 0, 9, 1, 2, 8, 3, 7, 4, 6.0])
    assert frozen("fisher_chunk", ranked, 3) == [[1, 3, 6], [0, 8, 10], [5, 7, 9]]
    assert frozen("fisher_range", ranked, 4) == [[], [1], [1, 3], [1, 3, 6]]
    blocks = 7.0 * (np.arange(11) % 3 == np.arange(11)[:, None] % 3) - 2
    assert sorted(frozen("fisher_spectral_inv", blocks, 3)) == [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8]]
    assert sorted(map(len, frozen("fisher_spectral", blocks, 3))) == [7, 7, 8]


@pytest.mark.parametrize("count", [1, 10, 11])
@pytest.mark.parametrize("slope", [SLOPE, SLOPE.abs(), 0 * SLOPE])
def test_spectral_groups_share_out_every_dimension(slope, count):
    groups = dive.FROM_FISHER["fisher_spectral"](np.outer(slope, slope).astype(float), count, 0)
    assert groups.shape == (count, 11) and (groups.sum(axis=0) == 1).all()


def test_each_sample_gets_the_masks_of_its_predicted_class():
    rising = torch.arange(1.0, 12)
    problem = linear(torch.stack([rising, rising.flip(0)]))
    latents, edited = explain("dive", problem, method="fisher_range", num_explanations=2, num_iters=2)
    still = (edited[:, 1] == latents).nonzero()[:, 1]
    assert still.tolist() == [[10, 0][label] for label in problem.val_logits[:4].argmax(dim=1)]


def test_random_masks_freeze_other_dimensions_for_each_explanation_and_sample():
    latents, edited = explain("dive", linear(), method="random", num_explanations=5, num_iters=2)
    still = edited == latents[:, None]
    assert (still.sum(dim=2) == 2).all() and still.sum(dim=1).max() == 1 and len(still.unique(dim=0)) == 4


def adam(start, loss, steps):
    point = start.double().requires_grad_()
    optimizer = torch.optim.Adam([point], 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(point).backward()
        optimizer.step()
    return point.detach().float()


@pytest.mark.parametrize(
    ("name", "options", "weights"),
    [
        ("dive", {"method": "none", "diversity_weight": 0.5, "reconstruction_weight": 0.2}, (0.1, 0.2, 0.5)),
        ("xgem", {"reconstruction_weight": 0.2}, (0, 0.2, 0)),
    ],
)
def test_dive_and_xgem_descend_their_loss(name, options, weights):
    problem, (lasso, reconstruction, diversity) = linear(), weights
    latents, edited = explain(name, problem, num_explanations=3, num_iters=8, **options)
    target = 1 - problem.val_logits[2].sigmoid()

    def loss(d):
        chances = problem.classifier(generator(latents[2] + d)).sigmoid()
        attack = -(target * chances.log() + (1 - target) * (1 - chances).log()).mean()
        overlap = sum(torch.cosine_similarity(d[i], d[j], dim=0) ** 2 for i in range(3) for j in range(3) if i != j)
        return attack + ((lasso + reconstruction) * d.abs().sum() + diversity * overlap) / 33

    start = 0.01 * normal_noise(random_streams(latents[2:3], 0), 3, latents)[0]
    torch.testing.assert_close(edited[2], latents[2] + adam(start, loss, 8), atol=1e-3, rtol=0)


def test_dice_descends_its_loss():
    problem = linear()
    latents, edited = explain("dice", problem, num_explanations=3, num_iters=6, proximity_weight=0.5)
    deviations = (problem.train_latents - problem.train_latents.median(dim=0).values).abs().median(dim=0).values
    w = torch.where(deviations == 0, 1, 1 / (deviations + 1e-3))
    for z, found in zip(latents, edited, strict=True):

        def loss(points, z=z):
            hinge = (1 + 2 * (z @ SLOPE).sign() * points @ SLOPE.double()).clamp(min=0).mean()
            kernel = 1 / (1 + (w * (points[:, None] - points).abs()).sum(dim=2))
            return hinge + 0.5 * (w * (points - z).abs()).mean() - (kernel + 1e-4 * torch.eye(3)).det()

        expected = adam(z + torch.tensor([[0], [0.01], [0.02]]), loss, 6)
        # The middle one's pulls on a dimension with no slope can cancel, and Adam would follow their rounding.
        torch.testing.assert_close(found[:, SLOPE != 0], expected[:, SLOPE != 0], atol=1e-3, rtol=0)


def test_dice_stops_once_its_loss_settles():
    problem, options = linear(), {"num_explanations": 1, "proximity_weight": 0}
    latents, edited = explain("dice", problem, **options)
    assert flipped(latents, edited).all() and torch.equal(edited, explain("dice", problem, num_iters=500, **options)[1])
    problem, calls = linear(torch.zeros(2, 11)), []
    problem.classifier.register_forward_hook(lambda *_: calls.append(1))
    explain("dice", problem, **options)
    assert len(calls) == 2 + 10  # a check for gradients, the start, and ten small moves in which nothing flips


def test_lcf_walks_down_the_slope_until_it_is_within_tolerance():
    latents, edited = explain("lcf", linear(), 8, num_explanations=2, lr=0.5, tolerance=0.2)
    for latent, found in zip(latents.numpy(), edited[:, 1], strict=True):
        z, slope = latent + 0.01, np.sign(latent @ SLOPE.numpy()) * SLOPE.numpy()
        for _ in range(50):
            if (chance := special.expit(z @ slope)) > 0.3:
                z = z - 0.5 * chance * (1 - chance) * slope
        np.testing.assert_allclose(found, z, atol=1e-4)


def test_stylex_ranks_for_the_unexplained_and_puts_off_what_gains_both_ways():
    gains = np.array(
        [
            [-1, 0.9, 5, 5, 0.6, -1, 0.0, -1, -1, 0.2],
            [-1, 0.9, 5, 5, 0.6, -1, 0.0, -1, -1, 0.2],
            [-1, 0.0, 5, 4, 0.0, -1, 0.4, -1, -1, 0.2],
        ]
    )
    assert rank_moves(gains, 5, 0.3) == [1, 6, 4, 9, 2]


def test_stylex_moves_one_coordinate_towards_the_other_class():
    problem = linear()
    latents, edited = explain("stylex", problem, num_explanations=3)
    low, high = problem.val_latents.aminmax(dim=0)
    starts = latents[:, None] + torch.tensor([[0], [0.01], [0.02]])
    limits = torch.where((latents @ SLOPE)[:, None] * SLOPE > 0, low, high)[:, None]
    moved = edited != starts
    assert (moved.sum(dim=2) == 1).all() and moved.sum(dim=1).max() == 1
    torch.testing.assert_close(edited[moved], (starts + 0.8 * (limits - starts))[moved])


def test_stylex_subsets_grow_until_the_class_flips():
    problem = linear()
    latents, single = explain("stylex", problem, 20, shift_size=0.3)
    _, edited = explain("stylex", problem, 20, shift_size=0.3, strategy="subset")
    sizes = (edited[:, 0] != latents).sum(dim=1)
    assert flipped(latents, edited).all() and sizes.max() > 1
    assert torch.equal(sizes == 1, flipped(latents, single)[:, 0])


def test_gs_finds_sparse_flips_near_the_boundary():
    latents, edited = explain("gs", linear(), 20)
    changes = edited - latents[:, None]
    found, to_boundary = changes.any(dim=2), (latents @ SLOPE).abs() / SLOPE.norm()
    assert found[:, 0].all() and torch.equal(flipped(latents, edited), found) and not changes[..., 6].any()
    assert (changes.norm(dim=2).amax(dim=1) < 5 * to_boundary).all()


def test_gs_ends_on_a_constant_classifier_and_on_the_boundary():
    latents, edited = explain("gs", linear(torch.zeros(2, 11)))
    assert (edited == latents[:, None]).all()
    problem = linear()
    problem.val_latents[0], problem.val_logits[0] = 0, 0
    assert not explain("gs", problem, 1)[1].any()


def test_informed_search_draws_from_the_other_class_and_noise_is_standard():
    problem = linear()
    latents, edited = explain("IS", problem, num_explanations=40)
    for found, label in zip(edited, problem.val_logits.argmax(dim=1), strict=False):
        assert torch.equal(found[:, 3:6].unique(dim=0), problem.correlated_fonts[1 - label].unique(dim=0))
    assert (edited != latents[:, None]).any(dim=1).sum(dim=1).tolist() == [3] * 4
    latents, edited = explain("random", problem, 100)
    assert torch.std_mean(edited - latents[:, None]) == pytest.approx((1, 0), abs=0.03)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dvie", {}, "no explainer 'dvie'. There are: dive, xgem, lcf, dice, stylex, gs, IS, random"),
        ("dive", {"rate": 1}, "'rate'. Its options are: num_explanations, lr"),
        ("dive", {"method": "fisher"}, "one of fisher_spectral, "),
        ("dive", {"num_explanations": 12}, "at most 11, not 12"),
        ("stylex", {"num_explanations": 12}, "at most 11, not 12"),
        ("stylex", {"strategy": "all"}, "one of independent, subset"),
        ("xgem", {"lr": float("nan")}, "lr must be a number above 0"),
        ("dice", {"proximity_weight": "1"}, "proximity_weight must be a number of at least 0"),
        ("lcf", {"p": 2}, "at most 1, not 2"),
        ("gs", {"decrease_radius": 1}, "decrease_radius must be a number above 1"),
        ("IS", {"num_explanations": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        make_explainer(name, options)
