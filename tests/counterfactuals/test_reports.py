"""The logger's files, and the experiment."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_attrib import counterfactuals as bex
from lit_attrib.counterfactuals.loggers import BasicLogger
from tests.counterfactuals.toys import Shaken, Unchanged, scores
from tests.run.conftest import run  # noqa: F401


def test_the_logger_writes_the_pooled_figures_and_overwrites_nothing(small):
    benchmark = small(logger=BasicLogger, batch_size=7)
    first = scores(benchmark, "stylex", output_path="out", t=0.5)
    benchmark.run(Unchanged, "out")
    row = pd.read_csv("out/results.csv").iloc[0]
    assert row[list(first)].to_dict() == pytest.approx(first)
    assert row[["explainer", "n_corr", "t", "format"]].tolist() == ["stylex", 6, 0.5, "lit_attrib.counterfactuals/1"]
    events = EventAccumulator("out").Reload()
    assert events.Scalars("counterfactuals/sce")[0].value == pytest.approx(first["SCE"])
    with Image.open("out/counterfactuals.png") as picture:
        assert events.Images("counterfactuals/counterfactuals")[0].width == picture.width
    assert pd.read_csv("out-2/results.csv")["SCE"].item() == 0 and Path("out-2/counterfactuals.png").exists()


def test_each_run_gets_its_own_default_folder_and_none_writes_nothing(small):
    small().run("IS")
    assert not list(Path().iterdir())
    assert len({BasicLogger({}, None).path for _ in range(3)}) == len(list(Path("output").iterdir())) == 3


def test_two_runs_that_began_with_one_folder_keep_both_results():
    for logger in [BasicLogger({"explainer": name}, "out") for name in ("first", "second")]:
        logger.log()
    assert [pd.read_csv(f"{folder}/results.csv")["explainer"].item() for folder in ("out", "out-2")] == [
        "first",
        "second",
    ]


def test_a_subclass_sees_each_batch_and_may_replace_the_metrics(small):
    batches, loggers = [], []

    class Elsewhere(BasicLogger):
        def __init__(self, attributes, path, n_batches=2):
            super().__init__(attributes, path, n_batches)

        def accumulate(self, data, images):
            super().accumulate(data, images)
            batches.append(images)

        def log(self):
            self.metrics = {f"{name}_avg": np.mean(values) for name, values in self.metrics.items()}
            loggers.append(self)

    figures = scores(small(logger=Elsewhere, batch_size=4), "random")
    (logger,) = loggers
    assert figures == scores(small(), "random") == logger.summary and (len(batches), len(logger.images)) == (4, 2)
    assert logger.metrics["SCE_avg"] == pytest.approx(figures["SCE"]) and logger.attributes["num_explanations"] == 10
    assert sum(len(batch["cfs"]) for batch in batches) == 16 * figures["S# (all samples)"]
    assert all(batch["samples"].shape == batch["cfs"].shape for batch in batches)


def test_the_figure_shows_each_original_once_and_then_its_counterfactuals():
    def tiles(*greys):
        return torch.tensor(greys).view(-1, 1, 1, 1).expand(-1, 1, 32, 32) * 2 - 1

    logger = BasicLogger({}, "out")
    logger.accumulate({"mine": 1}, {"samples": tiles(0.1, 0.1, 0.4), "cfs": tiles(0.2, 0.3, 0.5)})
    logger.accumulate({"mine": 2}, {})
    sheet = logger.create_cf_figure().axes[0].images[0].get_array()
    across = [pixel[0] for pixel in sheet[35] if pixel[0] == pixel[2] < 1]
    assert across == pytest.approx(np.repeat([0.1, 0.2, 0.3, 0.4, 0.5], 64), abs=1e-6)
    logger.log()
    assert pd.read_csv("out/results.csv")["mine"].item() == 1.5


def test_an_explainers_name_stays_text(small):
    small(logger=BasicLogger).run(type("=$a_b_c$ [/b] ../日", (Shaken,), {}), "out")
    assert pd.read_csv("out/results.csv")["explainer"].item() == "'=$a_b_c$ [/b] ../日"


EXPERIMENT = "+experiment=counterfactuals output_dir=out counterfactuals.data_path=cache counterfactuals.n_samples=1"


def test_the_experiment(run, shrink, capsys):  # noqa: F811
    shrink()
    run(
        f"{EXPERIMENT} seed=4 counterfactuals.n_corr=6 counterfactuals.num_seeds=2 "
        "counterfactuals.explainers=[IS,mine] "
        "+counterfactuals.options.mine={_target_:tests.counterfactuals.toys.Shaken,num_explanations:5}"
    )
    results = json.loads(Path("out/results.json").read_text())["counterfactuals"]
    benchmarks = [bex.Benchmark(n_samples=1, n_corr=6, seed=seed, logger=None, data_path="cache") for seed in (4, 5)]
    expected = [scores(benchmark, Shaken, num_explanations=5)["SCE"] for benchmark in benchmarks]
    mean, error = np.mean(expected), stats.sem(expected)
    assert (
        list(results) == ["n6_corr50", "n6_corr95"] and results["n6_corr95"]["mine"]["sce"].pop("per_seed") == expected
    )
    assert results["n6_corr95"]["mine"]["sce"] == pytest.approx({"mean": mean, "standard_error": error})
    assert f"{mean:.2f}±{error:.2f}" in capsys.readouterr().out

    events = EventAccumulator("out").Reload()
    assert set(events.Tags()["images"]) - {"0_summary/card"} == {
        f"counterfactuals_{key}/{name}" for key in results for name in ("IS", "mine")
    }
    assert b"| mine |" in events.Tensors("counterfactuals/n6_corr95/text_summary")[0].tensor_proto.string_val[0]
    score = events.Scalars("counterfactuals_n6_corr50/IS/score")[0].value
    assert score == pytest.approx(results["n6_corr50"]["IS"]["score"]["mean"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("counterfactuals.explainers=[IS,dvie]", "There are: dive, xgem"),
        ("counterfactuals.explainers=[]", "explainers is empty"),
        ("counterfactuals.explainers=[../a]", "part of keys and file names"),
        ("counterfactuals.n_corr=[6,7]", "n_corr is 6 or 10"),
        ("counterfactuals.data_path=5", "data_path must be a path"),
        ("seed=4294967295", "The last of the counterfactuals.num_seeds seeds"),
        ("counterfactuals.num_seeds=0", "num_seeds must be"),
        ("+counterfactuals.num_seed=1", "Did you mean num_seeds"),
        ("+counterfactuals.options.gs.decrease_radius=1", "above 1"),
        ("+counterfactuals.options.dvie.lr=1", "options for 'dvie', which does not run"),
        ("+counterfactuals.options.lr=1", "holds options by explainer"),
        ("~counterfactuals", "Start from .experiment=counterfactuals"),
    ],
)
def test_a_mistake_is_found_before_any_training(mistake, message, run):  # noqa: F811
    with pytest.raises(SystemExit, match=message):
        run(f"{EXPERIMENT} {mistake}")
    assert not Path("cache").exists()


def test_a_batch_without_a_success_has_empty_pictures_and_no_means_over_successes(small):
    class Strict(bex.loggers.BasicLogger):
        def accumulate(self, data, images):
            seen.append((sorted(data), images["cfs"].shape))

    seen = []
    small(logger=Strict, batch_size=16).run(Unchanged)
    assert seen == [(["S# (all samples)", "SCE", "Trivial"], (0, 1, 32, 32))]
