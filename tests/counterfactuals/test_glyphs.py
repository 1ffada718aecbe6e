"""The renderer, the data and the classifier."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage, special
from scipy.spatial.distance import cdist, pdist

from lit_attrib import counterfactuals as bex
from lit_attrib.counterfactuals import classifier
from lit_attrib.counterfactuals.classifier import FrozenClassifier
from lit_attrib.counterfactuals.data import correlated_fonts
from lit_attrib.counterfactuals.glyphs import Renderer, atlas
from lit_attrib.counterfactuals.metric import oracle
from lit_attrib.counterfactuals.problem import LEVELS, logits_at, samples_to_explain
from lit_attrib.storage.model_file import write_model
from tests.counterfactuals.toys import scores

WIDE = torch.full((11,), -2.0), torch.full((11,), 2.0)


def drawn_by_scipy(z):
    weights = [
        special.softmax(-5 * cdist(z[None, block], table, "sqeuclidean")[0] / pdist(table).min() ** 2)
        for block, table in [(slice(0, 3), atlas().characters), (slice(3, 6), atlas().fonts)]
    ]
    glyph = np.einsum("c,f,cfyx->yx", *weights, atlas().glyphs.numpy())
    cos, sin = np.cos(0.2 * z[10]), np.sin(0.2 * z[10])
    inverse = np.linalg.inv((0.85 + 0.085 * z[7]) * np.array([[cos, sin], [-sin, cos]]))  # in (row, column)
    offset = 15.5 - inverse @ (15.5 + 16 * 0.06 * z[[9, 8]])
    ink = ndimage.affine_transform(glyph, inverse, offset, order=1, mode="grid-constant")
    return (2 * ink - 1) * (-1 if z[6] > 0 else 1)


@given(arrays(np.float32, 11, elements=st.floats(-3, 3, width=32), fill=st.nothing()))
def test_an_image_is_the_warped_blend_of_all_glyphs(latent):
    image = Renderer(*WIDE)(torch.tensor(latent)[None])[0, 0]
    np.testing.assert_allclose(image, drawn_by_scipy(latent.clip(-2, 2).astype(float)), atol=2e-4)


def test_gradients_match_finite_differences():
    renderer, probe = Renderer(*WIDE).double(), torch.randn(32, 32).double()
    latents = (2 * torch.rand(2, 11).double() - 1).requires_grad_()
    assert torch.autograd.gradcheck(lambda z: (renderer(z) * probe).sum(dim=(1, 2, 3)), latents, eps=1e-8, atol=1e-4)


def test_each_embedding_draws_the_character_that_the_oracle_names():
    pairs = torch.cartesian_prod(torch.arange(48), torch.arange(21))
    upright = torch.tensor([-1, 0.15 / 0.085, 0, 0, 0]).expand(len(pairs), 5)
    latents = torch.cat([atlas().characters[pairs[:, 0]], atlas().fonts[pairs[:, 1]], upright], dim=1)
    assert ((Renderer(*WIDE)(latents) + 1) / 2 - atlas().glyphs.view(-1, 1, 32, 32)).abs().max() < 0.03
    assert oracle(latents.numpy()).tolist() == (pairs[:, 0] % 2).tolist()
    assert len(atlas().glyphs.flatten(0, 1).unique(dim=0)) == 48 * 21  # so no font draws a box for what it lacks
    for table in (atlas().characters, atlas().fonts):
        np.testing.assert_allclose(table.square().mean(dim=0), 1, atol=0.03)


@pytest.mark.parametrize("n_corr", [6, 10])
@pytest.mark.parametrize("corr_level", [0.5, 0.95])
def test_labels_follow_the_character_and_fonts_follow_the_noisy_label(n_corr, corr_level):
    data, groups = bex.GlyphData(n_corr=n_corr, corr_level=corr_level), correlated_fonts(n_corr)
    latents, labels = data.train_latents.numpy(), data.train_labels.numpy()
    noisy = labels != oracle(latents)
    telling = (cdist(latents[:, 3:6], atlas().fonts).argmin(axis=1)[:, None] == groups[labels]).any(axis=1)
    expected = corr_level + (1 - corr_level) * n_corr / 2 / 21
    assert (len(labels), len(data.val_labels), len(np.unique(groups))) == (16_000, 4000, n_corr)
    assert noisy.mean() == pytest.approx(0.05, abs=0.006)
    assert (telling.mean(), telling[noisy].mean()) == pytest.approx((expected, expected), abs=0.05)
    np.testing.assert_allclose(latents[:, 6:].std(axis=0), 1, atol=0.02)


def test_the_classifier_learns_and_takes_the_shortcut(trained, glyphs):
    frozen, latents = FrozenClassifier(trained), glyphs.val_latents[:1000].clone()
    assert (logits_at(latents, frozen, glyphs.generator).argmax(dim=1) == glyphs.val_labels[:1000]).float().mean() > 0.9
    latents[:, 3:6] = atlas().fonts[torch.randint(21, (1000,))]
    assert (
        0.6
        < (logits_at(latents, frozen, glyphs.generator).argmax(dim=1).numpy() == oracle(latents.numpy())).mean()
        < 0.8
    )


@pytest.mark.parametrize("size", [1, 9])
def test_freezing_keeps_logits_and_gradients(trained, glyphs, size):
    images = glyphs.generator(glyphs.val_latents[:size]).requires_grad_()
    logits = [model(images) for model in (FrozenClassifier(trained), trained.eval())]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(x[:, 0].sum(), images)[0] for x in logits), atol=1e-4, rtol=0)


def test_samples_are_those_nearest_each_level_and_none_comes_twice():
    chances = torch.arange(1, 100).repeat(2) / 100
    labels, logits = torch.arange(198) // 99, torch.stack([1 - chances, chances], dim=1).log() + 3
    residuals = (labels - chances)[samples_to_explain(logits, labels, 3)].view(3, 8)
    np.testing.assert_allclose(residuals.sort(dim=0).values, np.add.outer([-0.01, 0, 0.01], LEVELS), atol=1e-6)
    assert len(samples_to_explain(torch.zeros(198, 2), labels, 24).unique()) == 192
    assert samples_to_explain(logits, labels, 0).tolist() == list(range(198))


def test_a_classifier_is_trained_once_for_each_recipe(shrink, capsys, monkeypatch):
    shrink()
    state, options = torch.get_rng_state(), {"n_samples": 2, "logger": None, "data_path": "cache"}
    first, second = bex.Benchmark(**options), bex.Benchmark(**options, batch_size=5)
    assert capsys.readouterr().err.count("Training") == 1
    assert scores(first, "random") == scores(second, "random") and torch.equal(state, torch.get_rng_state())
    bex.Benchmark(**options, seed=1)
    monkeypatch.setattr(classifier, "EPOCHS", 2)
    bex.Benchmark(**options)
    assert len(list(Path("cache").iterdir())) == 3


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "overwritten in part": lambda path: path.write_bytes(path.read_bytes()[:-9] + b"123456789"),
    "another model": lambda path: write_model(path, {"weight": torch.ones(2)}),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_rebuilt_as_it_was(damage, shrink, capsys):
    shrink()
    data = bex.GlyphData()
    before = classifier.trained_classifier(data, "cache").state_dict()
    (path,) = Path("cache").iterdir()
    DAMAGE[damage](path)
    found = path.read_bytes()
    for _ in range(2):
        torch.testing.assert_close(classifier.trained_classifier(data, "cache").state_dict(), before, atol=0, rtol=0)
    assert capsys.readouterr().err.count("is damaged") == 1
    assert Path(f"{path}.bak").read_bytes() == found
