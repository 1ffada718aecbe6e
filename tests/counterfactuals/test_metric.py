import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier

from lit_attrib.counterfactuals.glyphs import atlas
from lit_attrib.counterfactuals.metric import Outcomes, Tally, bounded, distinct, oracle

CHARACTERS, FONTS = atlas().characters.numpy(), atlas().fonts.numpy()
Z = np.r_[CHARACTERS[0], FONTS[0], 1, 0, 0, 0, 0].astype(np.float32)
SCALE = np.eye(11, dtype=np.float32)[7]
seeds = st.integers(0, 2**32 - 1)

# The classifier's and the oracle's class, before the edit and after it.
KINDS = {
    "trivial": {"0011", "1100"},
    "non_causal": {"0010", "0110", "0111", "1101", "1001", "1000"},
    "causal": {"0001", "0100", "1011", "1110"},
}


@pytest.mark.parametrize("classes", ["".join(bits) for bits in itertools.product("01", repeat=4)])
def test_all_sixteen_cases(classes):
    outcomes = Outcomes.of(*(np.array([int(bit)]) for bit in classes))
    assert {kind: getattr(outcomes, kind).item() for kind in KINDS} == {kind: classes in KINDS[kind] for kind in KINDS}
    assert outcomes.successful.item() == (classes in KINDS["non_causal"] | KINDS["causal"])


def test_the_oracle_is_a_nearest_neighbour():
    latents = np.random.randn(50, 4, 11)
    neighbour = KNeighborsClassifier(1).fit(CHARACTERS, np.arange(48) % 2)
    assert oracle(latents).ravel().tolist() == neighbour.predict(latents.reshape(-1, 11)[:, :3]).tolist()


@given(seeds, st.sampled_from([0.01, 1, 10, 1e30]))
def test_bounded_edits_obey_all_three_radii_and_the_range(seed, size):
    edited = bounded(Z[None], Z + size * np.random.default_rng(seed).normal(size=(1, 20, 11)), -1.8, 1.8)[0]
    radii = [np.abs(table[:, None] - table).sum(axis=2).max() for table in (CHARACTERS, FONTS)]
    for block, radius in zip(np.split(edited - Z, [3, 6], axis=1), [*radii, 1], strict=True):
        assert np.abs(block).sum(axis=1).max() <= radius + 1e-5
    assert np.abs(edited).max() <= np.float32(1.8)


def test_the_blocks_are_bounded_independently():
    change = np.array([0.5, 0, 0, 0, 0, -99, 0, 3, -1, 0, 0])
    radius = np.abs(FONTS[:, None] - FONTS).sum(axis=2).max()
    found = bounded(Z[None], (Z + change)[None, None], -99, 99)[0, 0] - Z
    np.testing.assert_allclose(found, [0.5, 0, 0, 0, 0, -radius, 0, 0.75, -0.25, 0, 0], atol=1e-6)


def edit(character=0, font=0, scale=0.0):
    return np.r_[CHARACTERS[character], FONTS[font], Z[6:]] + scale * SCALE


FAR = np.linalg.norm(FONTS - FONTS[0], axis=1).argmax()


@pytest.mark.parametrize(
    ("successes", "score"),
    [
        ([], 0),
        ([edit(font=FAR)] * 10, 1),
        ([edit(font=FAR, scale=0.5)] * 10, 1),
        ([edit(font=FAR), edit(character=30)], 2),
        ([edit(font=FAR, scale=0.5), edit(character=30, scale=0.5)], 1),
        ([edit(font=FAR, scale=0.5), edit(character=30, scale=-0.5)] * 5, 2),
    ],
    ids=["none", "copies", "scaled copies", "orthogonal", "the same scaling", "opposites five times each"],
)
def test_hand_worked_scores(successes, score):
    assert len(distinct(Z, np.reshape(successes, (-1, 11)))) == score


def by_the_definition(successes):
    own, described, kept = np.r_[np.eye(48)[0], np.eye(21)[0]], [], []
    for z in successes:
        blocks = [(z[:3], CHARACTERS), (z[3:6], FONTS)]
        q = np.concatenate([special.softmax(-3 * np.linalg.norm(table - point, axis=1)) for point, table in blocks])
        described.append((np.abs(q - own).sum() + np.abs(z - Z)[6:].sum(), z.tolist(), q * (1 - own), (z - Z)[6:]))
    u, v = (cosine_similarity([entry[place] for entry in described]) for place in (2, 3))
    for row in sorted(range(len(successes)), key=lambda row: described[row][:2]):
        sums = [u[row, other] + v[row, other] for other in kept]
        if (all(abs(s) < 0.15 for s in sums) or any(s < -0.85 for s in sums)) and all(s <= 1.85 for s in sums):
            kept.append(row)
    return successes[kept]


@given(seeds)
def test_the_kept_set_is_as_defined_in_any_order(seed):
    random = np.random.default_rng(seed)
    # Few values, so that there are ties, copies and opposites.
    successes = np.array([edit(*random.choice([0, 5, 11, 20], 2), random.choice([-0.5, 0, 0.5])) for _ in range(10)])
    shuffled = random.permutation(successes)
    np.testing.assert_array_equal(successes[distinct(Z, successes)], by_the_definition(successes))
    np.testing.assert_array_equal(shuffled[distinct(Z, shuffled)], successes[distinct(Z, successes)])


def outcomes(*rows):
    letters = np.array([list(row) for row in rows])
    return Outcomes(letters == "t", letters == "n", letters == "c")


def test_counts_are_pooled_over_batches():
    tally = Tally().add(outcomes("nnct"), [3]).add(outcomes("tt..", "n...", "...."), [0, 1, 0])
    assert list(tally.summary().values()) == pytest.approx(
        [2, 4 / 16, 3 / 4, 1 / 4, 3 / 16, 1, stats.sem([3, 0, 1, 0])]
    )


def test_only_trivial_flips_report_trivial_one():
    figures = Tally().add(outcomes("ttt", "ttt"), [0, 0]).summary()
    assert figures.pop("Trivial") == 1 and set(figures.values()) == {0}
