"""Templates and perturbations."""

import itertools
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from scipy import stats

from lit_attrib.behavior import Example, build_inv_pair_from_template, fill_template, image, perturb, table, text
from lit_attrib.exceptions import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def test_templates_against_itertools():
    words = {"x": list("abca"), "n": {2, 1}}
    expected = [f"{{{a}}}{n}{b}{a}" for a, n, b in itertools.product("abc", "12", "abc") if a != b]
    template = "{{{x1}}}{n}{x2}{x1}"
    assert fill_template(template, words) == expected
    assert sorted(fill_template(template, words, samples=99)) == sorted(expected)
    draws = [fill_template(template, words, samples=4) for _ in range(300)]
    assert {len(set(draw)) for draw in draws} == {4}
    assert stats.chisquare([Counter(itertools.chain(*draws))[one] for one in expected]).pvalue > 0.01


def test_a_huge_template_is_sampled_but_not_listed():
    template = " ".join(f"{{name{k}}}" for k in range(20))
    assert [len(set(one.split())) for one in fill_template(template, samples=3)] == [20] * 3
    with pytest.raises(InputError, match="over the limit"):
        fill_template(template)


def test_articles():
    phrases = ["an owl", "a cat", "an hour", "a user", "a European", "an unusual", "a unique", "an ugly", "a Ukrainian"]
    assert fill_template("{a:x}", {"x": [phrase.split()[1] for phrase in phrases]}) == phrases
    assert fill_template("{A:x}", {"x": ["owl"]}) == ["An owl"]


def test_a_pair_differs_only_in_its_field():
    for _ in range(30):
        pair = build_inv_pair_from_template("{x1} {city} {x2} {x1}", "x1", {"x": ["a", "b", "{c}"]})
        first, second = (one.split() for one in pair)
        assert first[1:3] == second[1:3] and len({first[0], second[0], first[2]}) == 3 and second[0] == second[3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fill_template("{nme}"), "no words for {nme}"),
        (lambda: fill_template("{name"), "no template"),
        (lambda: fill_template("{x}", {"x": "word"}), "must be a list"),
        (lambda: fill_template("{x1}{x2}", {"x": ["a"]}), "too few words"),
        (lambda: build_inv_pair_from_template("{name}", "city"), "no slot 'city'"),
        (lambda: build_inv_pair_from_template("{x}", "x", {"x": ["a"]}), "no other word"),
        (lambda: text.swap("a", "nmes"), "no lexicon"),
        (lambda: table.set({"age": 1}, "aeg", 2), "There are: age"),
        (lambda: table.scale({"job": "cook"}, "job", 2), "no number"),
        (lambda: image.rotate("cat.png"), "is no image"),
        (lambda: perturb("one text", text.typo), "a list of inputs"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@given(st.text("abcé 1.", max_size=12), st.integers(1, 3))
def test_a_typo_swaps_neighbouring_letters(original, count):
    changed = text.typo(original, count)
    moved = [k for k, (old, new) in enumerate(zip(original, changed, strict=True)) if old != new]
    assert bool(moved) == any(a != b and (a + b).isalpha() for a, b in itertools.pairwise(original))
    assert len(moved) <= 2 * count
    for left, right in zip(moved[::2], moved[1::2], strict=True):
        assert right == left + 1 and changed[left] + changed[right] == original[right] + original[left]


def test_text_by_hand():
    assert text.change_case("it's a DOG", "title") == "It's A Dog"
    assert [text.strip_punctuation(one) for one in ("Up 5%", "Yes !? ", "好。", "?")] == ["Up 5%", "Yes", "好", "?"]
    assert [text.add_punctuation(one, "!") for one in ("Go ", "Go.", "")] == ["Go!", "Go.", ""]
    assert text.contract("I am sure we will not. DO NOT knot") == "I'm sure we'll not. DON'T knot"
    assert text.expand("Won\N{RIGHT SINGLE QUOTATION MARK}t Ann's dog? I'm") == "Will not Ann's dog? I am"
    assert text.swap("Ann's Annex, Ann", ["Ann", "B\\1"]) == "B\\1's Annex, B\\1"
    assert text.swap("New York", ["York", "New York"]) == "York" and text.swap("nobody") == "nobody"


def test_rows_from_a_frame_keep_their_types_and_their_gaps():
    frame = pd.DataFrame({"age": [30, 40], "pay": [2.0, np.nan], "job": ["cook", None]})
    first, second = perturb(frame, table.scale, "pay", 1.5)
    assert [example.data for example in first] == [{"age": 30, "pay": pay, "job": "cook"} for pay in (2.0, 3.0)]
    assert second[0].data == second[1].data == {"age": 40, "pay": None, "job": None}
    assert perturb(np.array([[1, 2]]), table.set, 1, 7, variants=2) == [[Example([1, 2]), *[Example([1, 7])] * 2]]
    assert perturb([Example("a", "label")], lambda _: None) == [[Example("a", "label"), Example("a")]]


@pytest.mark.parametrize(
    ("into", "back"),
    [
        (np.copy, np.asarray),
        (Image.fromarray, np.asarray),
        (lambda pixels: pixels.transpose(2, 0, 1), lambda result: result.transpose(1, 2, 0)),
        (lambda pixels: torch.tensor(pixels).permute(2, 0, 1) / 255, lambda x: (255 * x.permute(1, 2, 0)).numpy()),
    ],
)
def test_images_against_numpy_and_pillow(into, back):
    source = into(PIXELS)
    expected = [
        (image.rotate(source, 90), np.rot90(PIXELS)),
        (image.flip(source), PIXELS[:, ::-1]),
        (image.flip(source, vertical=True), PIXELS[::-1]),
        (image.shift(source, right=2, down=-1), np.pad(PIXELS, [(0, 1), (2, 0), (0, 0)], "edge")[1:, :-2]),
        (image.brightness(source, 1.3), ImageEnhance.Brightness(Image.fromarray(PIXELS)).enhance(1.3)),
    ]
    for result, pixels in expected:
        assert type(result) is type(source) and getattr(result, "dtype", None) == getattr(source, "dtype", None)
        np.testing.assert_allclose(back(result), np.asarray(pixels), atol=1.001)
    np.testing.assert_allclose(back(source), PIXELS, atol=1e-4)


def test_blur_and_noise_have_their_stated_size():
    dot = np.zeros((21, 21, 3))
    dot[10, 10, 0] = 1
    blurred = image.blur(dot, 2)
    assert blurred[10, 12, 0] == pytest.approx(stats.norm.pdf([0, 2], scale=2).prod(), rel=1e-3)
    assert not blurred[..., 1:].any()
    assert image.noise(np.full((99, 99), 128, np.uint8), 0.1).std() == pytest.approx(25.5, rel=0.03)
    assert image.noise(np.zeros((99, 99)), 0.1, limits=(-2, 2)).std() == pytest.approx(0.4, rel=0.03)


def test_normalised_pictures_palettes_and_transparency():
    grey = np.linspace(0, 1, 36).reshape(6, 6)
    np.testing.assert_allclose(image.brightness((grey - 0.1) / 0.3, 0.5), (grey / 2 - 0.1) / 0.3, atol=1e-12)
    palette = Image.fromarray(PIXELS).quantize(8)
    assert image.blur(palette) == image.blur(palette.convert("RGB"))
    assert image.brightness(Image.new("RGBA", (2, 2), (100, 50, 0, 200)), 0.5).getpixel((0, 0)) == (50, 25, 0, 200)
