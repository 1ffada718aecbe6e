import math
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from lit_attrib import counterfactuals as bex
from lit_attrib.counterfactuals.explainers.base import staggered
from lit_attrib.counterfactuals.explainers.registry import EXPLAINERS
from lit_attrib.counterfactuals.glyphs import atlas
from lit_attrib.exceptions import InputError
from tests.counterfactuals.conftest import BIASED
from tests.counterfactuals.toys import Shaken, Unchanged, scores

COLUMNS = ["explainer", "Cardinality (S#)", "SCE", "Non-Causal Flip", "Causal Flip", "Trivial"]
SCORE = "S# (all samples)"


class Motionless(Unchanged):
    def explain_batch(self, latents, *others):
        return staggered(latents, self.num_explanations)


def few_steps(name, steps):
    return {"num_iters": steps} if name in ("dive", "xgem", "lcf", "dice") else {}


def test_informed_search_beats_noise_where_the_bias_is_strong(trained, cache_folder):
    benchmark = bex.Benchmark(n_samples=12, logger=None, data_path=cache_folder, **BIASED)
    informed, noise = scores(benchmark, "is"), scores(benchmark, "RANDOM")
    assert (informed["Trivial"], informed["Causal Flip"], informed["Non-Causal Flip"]) == (0, 0, 1)
    assert all(max(1.5, noise[figure]) < informed[figure] <= 3 for figure in (SCORE, "Cardinality (S#)"))
    assert list(benchmark.summarize()) == [*COLUMNS, SCORE, f"{SCORE} SE"]
    assert benchmark.summarize()["explainer"].tolist() == ["is", "RANDOM"]


@pytest.mark.parametrize("n_corr", [6, 10])
@pytest.mark.parametrize("corr_level", [0.5, 0.95])
def test_every_explainer_succeeds_in_every_setting(n_corr, corr_level, shrink):
    shrink(1500)
    benchmark = bex.Benchmark(n_samples=2, n_corr=n_corr, corr_level=corr_level, logger=None, data_path="cache")
    benchmark.runs({"explainer": name, **few_steps(name, 10)} for name in EXPLAINERS)
    table = benchmark.summarize()
    assert len(table) == 8 and (table["SCE"] > 0).all() and (table["Cardinality (S#)"] >= 1).all()
    assert (table["SCE"] > scores(benchmark, Motionless)["SCE"]).all()


@pytest.mark.parametrize("name", EXPLAINERS)
def test_the_batch_size_changes_nothing(name, small):
    found, options = {}, {"num_explanations": 3, **few_steps(name, 12)}

    class Watched(EXPLAINERS[name]):
        def explain_batch(self, *arguments):
            found.setdefault(size, []).append(super().explain_batch(*arguments))
            return found[size][-1]

    figures = {}
    for size in (1, 7, 12):
        figures[size] = scores(small(batch_size=size, n_samples=1), Watched, **options)
        torch.testing.assert_close(torch.cat(found[size]), torch.cat(found[1]), atol=1e-4, rtol=0)
    assert figures[1] == figures[7] == figures[12]


def test_returning_the_sample_scores_zero_everywhere(small):
    assert set(scores(small(n_samples=-1, batch_size=100), Unchanged).values()) == {0}


def test_copies_of_a_success_score_one_and_order_is_no_matter(small):
    class Copies(bex.explainers.InformedSearch):
        def explain_batch(self, *arguments):
            return super().explain_batch(*arguments)[:, :1].expand(-1, 10, -1)

    class Reversed(bex.explainers.Noise):
        def explain_batch(self, *arguments):
            return super().explain_batch(*arguments).flip(1)

    benchmark = small()
    assert scores(benchmark, Copies)["Cardinality (S#)"] == 1
    assert scores(benchmark, Reversed) == scores(benchmark, "random")


class Reader(nn.Module):
    """Knows upright glyphs by heart, so on those it is the oracle."""

    def forward(self, images):
        ink = (1 - images * images[:, :, :1, :1].sign()).flatten(1) / 2
        nearest = torch.cdist(ink, atlas().glyphs.view(48 * 21, -1)).argmin(dim=1) // 21
        return nn.functional.one_hot(nearest % 2, 2).float()


class NextCharacter(Unchanged):
    def edit(self, latents):
        latents[..., :3] = atlas().characters[torch.cdist(latents[..., :3], atlas().characters).argmin(dim=2) ^ 1]
        return latents


def test_changing_the_character_is_trivial_for_a_perfect_classifier_and_causal_for_a_blind_one(small):
    perfect = small(classifier=Reader())
    perfect._data.generator.low[7:] = perfect._data.generator.high[7:] = torch.tensor([0.15 / 0.085, 0, 0, 0])
    figures = scores(perfect, NextCharacter)
    assert figures.pop("Trivial") == 1 and set(figures.values()) == {0}
    blind = nn.Sequential(nn.Flatten(), nn.Linear(1024, 2))
    nn.init.zeros_(blind[1].weight)
    assert list(scores(small(classifier=blind), NextCharacter).values()) == [1, 1, 0, 1, 0, 1, 0]


def test_an_explainer_is_set_up_and_seeded_and_cannot_move_its_score(small):
    class Vandal(Shaken):
        def explain_batch(self, latents, logits, images, classifier, generator):
            assert torch.equal(images, generator(latents)) and torch.allclose(logits, classifier(images), atol=1e-4)
            assert self.train_mus.shape == (256, 11) and self.logits.shape == (400, 2)
            assert ((self.mus - self.latent_mean) / self.latent_std).amax(dim=0).equal(self.mus_max)
            assert (self.mus_min <= latents).all()
            edited = super().explain_batch(latents, logits, images, classifier, generator)
            for tensor in (latents, logits, self.mus, *classifier.parameters(), *generator.buffers()):
                tensor.zero_()
            return edited

    benchmark = small(batch_size=16)
    assert scores(benchmark, Vandal) == scores(benchmark, Shaken) != scores(small(batch_size=16, seed=1), Shaken)


def test_a_users_classifier_is_left_as_it_was_in_any_grad_mode(small):
    own = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(1024, 2), nn.BatchNorm1d(2)).double()
    expected = scores(small(classifier=own), "xgem", num_iters=3)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert scores(small(classifier=own), "xgem", num_iters=3) == expected
    assert own.training and own[2].weight.requires_grad and own[2].weight.grad is None
    assert own[2].weight.dtype == torch.float64 and own[3].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda z: z[:, 0], r"Mine returned the shape \(12, 11\).* \(12, 3, 11\)"),
        (lambda z: z[:, :2], r"Mine returned the shape \(12, 2, 11\)"),
        (lambda z: z.transpose(0, 1), r"Mine returned the shape \(3, 12, 11\)"),
        (lambda z: None, "Mine returned NoneType"),
        (lambda z: z * math.nan, "Mine returned NaN"),
        (lambda z: z + math.inf, "Mine returned NaN or infinity"),
    ],
)
def test_a_bad_answer_names_its_explainer(edit, message, small):
    benchmark = small()
    with pytest.raises(InputError, match=message):
        benchmark.run(type("Mine", (Unchanged,), {"edit": staticmethod(edit)}))
    assert benchmark.summarize().empty


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda small: small(n_corr=8), "n_corr is 6 or 10"),
        (lambda small: small(corr_level=95), "corr_level is 0.5 or 0.95"),
        (lambda small: small(n_samples=501), "at most 500"),
        (lambda small: small(batch_size=0), "batch_size must be"),
        (lambda small: small(seed=2**32), "at most 4294967295"),
        (lambda small: small(logger="csv"), "logger must be a class"),
        (lambda small: small(classifier=nn.Linear), "must be a trained torch.nn.Module"),
        (lambda small: small(classifier=None, data_path="file/cache"), "another data_path"),
        (lambda small: small(logger=bex.loggers.BasicLogger).run("IS", "file/out"), "another output_path"),
        (lambda small: small().run("IS", device="gpu"), "device 'gpu' cannot be used"),
        (lambda small: small().run(Unchanged()), "the class, not an instance"),
        (lambda small: small().run(bex.explainers.ExplainerBase), "has no explain_batch"),
        (lambda small: small().run("dive", num_explanations=1, method="random"), "mask every dimension"),
        (
            lambda small: small(classifier=nn.Sequential(nn.Flatten(), nn.Linear(1024, 2), nn.LogSoftmax(1))).run(
                "lcf"
            ),
            "lcf would take no step",
        ),
        (lambda small: small().runs(["IS"]), "runs takes dicts"),
        (lambda small: small(classifier=nn.Conv2d(3, 2, 32)).run("IS"), r"classifier fails.*\(N, 1, 32, 32\)"),
        (lambda small: small(classifier=nn.Flatten()).run("IS"), r"classifier returned the shape \(400, 1024\)"),
        (
            lambda small: small(classifier=nn.Sequential(Reader(), nn.Threshold(0, math.nan))).run("IS"),
            "classifier returned NaN",
        ),
    ],
)
def test_mistakes_are_named(mistake, message, small):
    Path("file").touch()
    with pytest.raises(InputError, match=message):
        mistake(small)


@pytest.mark.parametrize("name", ["dive", "xgem", "lcf", "dice"])
def test_a_descent_refuses_a_classifier_without_gradients(name, small):
    with pytest.raises(InputError, match="needs gradients"):
        small(classifier=Reader()).run(name)


def test_our_classifier_runs_on_one_thread_and_a_users_on_all(small, monkeypatch):
    settings = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", settings.append)
    small().run("IS")
    small(classifier=Reader()).run("IS")
    assert settings == [1, 8, 8, 8]


def test_the_example(shrink):
    shrink(1000)
    table = runpy.run_path(str(Path(__file__).parents[2] / "examples/counterfactuals.py"))["benchmark"].summarize()
    assert table["explainer"].tolist() == ["BestOfMany", "random", "IS"] and table["SCE"][0] > table["SCE"][1]


@pytest.mark.gpu
@pytest.mark.parametrize("name", EXPLAINERS)
def test_a_gpu_is_used_and_agrees_with_the_cpu(name, small):
    devices = set()

    class Watched(EXPLAINERS[name]):
        def explain_batch(self, latents, *others):
            devices.add(latents.device.type)
            return super().explain_batch(latents, *others)

    benchmark = small(n_samples=8)
    found = scores(benchmark, Watched)
    assert devices == {"cuda"} and found == pytest.approx(scores(benchmark, name, device="cpu"), abs=0.2)
