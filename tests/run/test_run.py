"""The command line, mostly in this process to spare each test the imports."""

import json
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_attrib import ModelBank, load_scores
from lit_attrib.run import CONFIGS
from lit_attrib.stages.config import build
from tests.toys import Toy

SMALL = "retrain.num_subsets=6 retrain.runs_per_subset=2 retrain.devices=1 trainer.max_epochs=2 trainer.accelerator=cpu"
DIGITS = f"{SMALL} data.train_size=200 data.num_queries=20"
OWN = f"{SMALL} model=custom model._target_=tests.toys.Toy data=custom data._target_=tests.toys.Blobs"


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def composed(*overrides):
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return compose("config", list(overrides))


def test_the_main_job_in_small(run, capsys):
    run(f"+experiment=lds_mnist {DIGITS} output_dir=out lds.aggregation=raw")
    found = results()
    assert list(found["lds"]) == ["random", "grad_dot", "influence", "auto"]
    assert found["format"] == "lit_attrib.results/1" and found["attribute"]["auto"]["method"] == "unrolled"
    means = [row["lds"] for row in found["leaderboard"].values()]
    assert means == sorted((one["mean"] for one in found["lds"].values()), reverse=True)
    assert found["metrics"]["test/accuracy"] > 0.3 and 0 < found["ceiling"] <= 1
    assert capsys.readouterr().out.endswith(f"tensorboard --logdir {Path('out').resolve()}\n")

    values, indices = torch.load("out/ground_truth.pt", weights_only=True)
    sums = load_scores("out/scores/influence.safetensors").values.double()[indices].sum(dim=1)
    expected = [stats.spearmanr(sums[:, query], values[:, query])[0] for query in range(20)]
    assert found["lds"]["influence"]["per_query"] == pytest.approx(expected, abs=1e-9)

    events = EventAccumulator("out").Reload()
    assert events.Scalars("lds/influence")[-1].value == pytest.approx(found["lds"]["influence"]["mean"])
    bank = ModelBank(found["retrain"]["dir"])
    last_losses = torch.tensor([bank.history(*fit).losses[-1] for fit in bank.fits])
    logged = [events.Scalars(f"retrain/loss{kind}")[-1].value for kind in ("_min", "", "_max")]
    assert logged == pytest.approx(last_losses.quantile(torch.tensor([0, 0.5, 1])).tolist())
    assert events.Scalars("retrain/progress")[-1].value == 1 and len(events.Scalars("val/loss")) == 2
    assert events.Histograms("lds_per_query/influence")[0].histogram_value.num == 20
    assert {"lds_summary/attributors", "lds_queries/influence", "retrain/loss_range"} <= set(events.Tags()["images"])
    assert b"retrain.ratio" in b"".join(events.PluginTagToContent("hparams").values())


@pytest.mark.usefixtures("no_pictures")
def test_a_rerun_from_the_saved_config_alone_gives_the_same_lds(run, tmp_path, monkeypatch):
    # Timing may well choose one size for the extra models and another for the bank, and the MLP has dropout.
    run(f"+experiment=lds_mnist_mlp {DIGITS} attributor=trak attributor.trak.extra_models=2 output_dir=out")
    first = results()
    Path(first["retrain"]["dir"]).rename("moved away")
    run(f"--config-path '{tmp_path / 'out'}' --config-name config")
    assert results() == first
    assert results("out-2")["lds"] == first["lds"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["moved away", "out", "out-2", "runs"]


def by_label(problem, scale):
    train, queries = (torch.cat([batch[1] for batch in view]) for view in (problem.train, problem.queries))
    return scale * (train[:, None] == queries).float()


@pytest.mark.usefixtures("no_pictures")
def test_a_users_own_module_data_and_attributors(run):
    torch.save(torch.zeros(10, 64), "flat.pt")
    attributors = (
        "attributor=[custom,file] attributor.custom._target_=tests.run.test_run.by_label +attributor.custom.scale=2 "
        "attributor.file.path=flat.pt attributor.file.orientation=\\'queries,train\\'"
    )
    run(f"+experiment=lds_mnist {OWN} +model.lr=0.3 {attributors} logger=none output_dir=out")
    assert results()["lds"]["custom"]["mean"] > 0
    assert (results()["lds"]["file"]["mean"], results()["lds"]["file"]["undefined"]) == (None, 10)
    assert ModelBank(results()["retrain"]["dir"]).recipe["optimizer.0.lr"] == 0.3


@pytest.mark.usefixtures("no_pictures")
def test_an_unseeded_split_is_the_same_for_the_full_fit_and_the_bank(run):
    data = "data._target_=tests.retrain.test_recipe.Unseeded"
    run(f"{OWN} {data} attributor=grad_dot callbacks=none seed=3 output_dir=out")
    assert results()["lds"]["grad_dot"]["undefined"] == 0


def test_a_second_run_reuses_the_bank_and_another_recipe_gets_its_own(run):
    for extra in ("", "logger=csv", "seed=1"):
        run(f"{OWN} stages=retrain output_dir=out {extra}")
    folders = [results(name)["retrain"]["dir"] for name in ("out", "out-2", "out-3")]
    assert folders[0] == folders[1] != folders[2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("retrain.ratio=1.5", "ratio must lie between 0 and 1"),
        ("retrain.ratoi=0.5", "Could not override 'retrain.ratoi'"),
        ("+retrain.ratoi=0.5", "Did you mean ratio?"),
        ("+sead=1", "Did you mean seed?"),
        ("+trainer.max_epoch=1", "unexpected keyword argument 'max_epoch'"),
        ("+model.width=1", "unexpected keyword argument 'width'"),
        ("model._target_=nowhere.Model", "model cannot be built"),
        ("model=custom", "needs a value for model._target_"),
        ("attributor=influense", "Could not find 'attributor/influense'"),
        ("lds.target=accuracy", "no target 'accuracy'"),
        ("lds.aggregation=median", "one of mean, raw"),
        ("retrain.devices=[99] retrain.accelerator=auto", "no GPU 99"),
        ("retrain.shard=2/2", "from 0 to n - 1"),
        ("trainer.devices=2 trainer.accelerator=cpu", "Set trainer.devices=1"),
        ("retrain.num_subsets=1", "at least 2"),
        ("seed=5000000000", "seed must be a whole number of at least 0 and at most 4294967295"),
        ("trainer.max_epochs=2.5", "trainer.max_epochs must be a whole number or null, not 2.5"),
        ("+trainer.deterministic=no", "trainer.deterministic must be true or false or warn or null, not 'no'"),
        ("+trainer.max_time=5", "trainer cannot be built"),
        ("+trainer.callbacks=[EarlyStopping]", "'EarlyStopping' is no callback"),
        ("+trainer.logger=false", "Use logger=none"),
        ("model.lr=fast", "lr must be a number"),
        ("output_dir=2024", "output_dir must be a path"),
        ("output_dir=wrong.pt", "Give another output_dir"),
        ("stages=behave ++behavior.tests=all", "behavior.tests must hold keys"),
        ("stages=behave +behavior.model.output=logits", "Did you mean outputs?"),
        ("stages=[fit,evaluate]", "stages takes one name"),
        ("data=mnist data.root=cut +data.mirrors=[]", "is truncated"),
        ("attributor=file attributor.file.path=wrong.pt", "(20, 200), but (train, queries) is (200, 20)"),
    ],
)
@pytest.mark.usefixtures("no_pictures")
def test_a_mistake_ends_in_one_message(mistake, message, run, capsys):
    from tests.run.test_mnist import write

    write("cut", pack=lambda content: content[:-1])
    torch.save(torch.zeros(20, 200), "wrong.pt")
    kept = "" if mistake == "model=custom" else DIGITS
    with pytest.raises(SystemExit) as stop:
        run(f"+experiment=lds_mnist {kept} {mistake}")
    shown = f"{capsys.readouterr().err}{stop.value.code}"
    assert stop.value.code and message in shown and "Traceback" not in shown


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_config_composes(path):
    group = path.parent.name
    assert 0 < composed(f"{'+' * (group == 'experiment')}{group}={path.stem}").retrain.ratio < 1


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("experiment/*.yaml")), ids=lambda path: path.stem)
def test_an_experiments_attributors_can_be_replaced(path):
    assert composed(f"+experiment={path.stem}", "attributor=random").attributor == {"random": {"method": "random"}}


class ByRMSprop(Toy):
    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("+experiment=lds_language attributor=trak data.train_size=32", "Use auto"),
        (f"{OWN} model._target_=tests.run.test_run.ByRMSprop attributor=replay", "RMSprop"),
        (f"{OWN} attributor=influence +attributor.influence.parameters=missing", "missing"),
        (f"{OWN} stages=blame attributor=influence +attributor.influence.parameters=missing", "missing"),
        (f"{OWN} stages=blame attributor=influence blame.top=0", "blame.top must be"),
    ],
)
def test_a_method_that_does_not_suit_is_refused_before_the_fit(command, message, run):
    with pytest.raises(SystemExit, match=message):
        run(f"{command} output_dir=out")
    assert not Path("out").exists()


def twice_the_loss(outputs, labels):
    return 2 * torch.nn.functional.cross_entropy(outputs, labels, reduction="none")


@pytest.mark.usefixtures("no_pictures")
def test_an_attributor_takes_a_loss_from_the_config(run):
    twice = "+attributor.twice={method:grad_dot,loss:{_target_:tests.run.test_run.twice_the_loss}}"
    run(f"{OWN} stages=attribute callbacks=none logger=none attributor=grad_dot {twice} output_dir=out")
    plain, doubled = (load_scores(f"out/scores/{name}.safetensors").values for name in ("grad_dot", "twice"))
    torch.testing.assert_close(doubled, 2 * plain, rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("no_pictures")
def test_on_a_paired_bank_the_ceiling_is_that_of_the_best_method(run):
    paired = "retrain.paired=true retrain.ratio=0.9 retrain.runs_per_subset=1 attributor.replay.checks=0"
    run(f"{OWN} callbacks=none logger=none attributor=[replay,random] {paired} output_dir=out")
    assert results()["ceiling"] == 1 and results()["lds"]["random"]["ceiling"] is None


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("lds_mnist", (20, 32, 0.0, 7850)),
        ("lds_mnist_mlp", (50, 64, 0.9, 109_386)),
        ("lds_mnist_cnn", (10, 64, 0.9, 13_066)),
    ],
)
def test_experiments_follow_the_reference_recipes(name, recipe):
    config = composed(f"+experiment={name}")
    module = build(config.model, "model")
    options = module.configure_optimizers().defaults
    weights = sum(parameter.numel() for parameter in module.parameters())
    assert (config.trainer.max_epochs, config.data.batch_size, options["momentum"], weights) == recipe
    assert (options["lr"], config.retrain.num_subsets, config.retrain.runs_per_subset) == (0.01, 100, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# @package _global_\nretrain:\n\tratio: 0.2\n", r"mine\.yaml\", line 3"),
        ("# @package _global_\nseed: '1'\n", "seed must be a whole number"),
        ("model:\n  lr: '0.1'\n", "lr must be a number"),
        ("name: café\n", "Save your config files as UTF-8"),
    ],
)
def test_a_broken_experiment_file_ends_in_one_message(text, message, run):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/mine.yaml").write_text(text, "cp1252")
    with pytest.raises(SystemExit, match=message):
        run("--config-dir own +experiment=mine")


@pytest.mark.parametrize("start", ["", "---\n# @package _global_\n", "# Mine.\n# @package _global_\n", "\ufeff"])
def test_an_experiment_file_needs_no_package_line(start, run, capsys):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/mine.yaml").write_text(f"{start}defaults:\n  - override /model: mlp\nseed: 7\n", "utf-8")
    run("--config-dir own +experiment=mine --cfg job")
    shown = OmegaConf.create(capsys.readouterr().out)
    assert (shown.model._target_, shown.seed) == ("lit_attrib.models.MLP", 7)


def test_a_tilde_is_the_home_folder_in_every_value(run, home):
    torch.save(torch.zeros(64, 10), home / "it's.pt")
    paths = 'output_dir=~/out retrain.dir=~/bank logger.csv.save_dir=~/logs "attributor.file.path=~/it\'s.pt"'
    run(f"{OWN} callbacks=none logger=csv attributor=file {paths}")
    run(f"{OWN} stages=evaluate callbacks=none checkpoint=~/out/model.ckpt output_dir=out")
    assert sorted(path.name for path in home.iterdir()) == ["bank", "it's.pt", "logs", "out"]
    assert results()["metrics"]["val_loss"] == pytest.approx(results(home / "out")["metrics"]["val_loss"])
    assert not Path("~").exists()


@pytest.mark.usefixtures("no_pictures")
def test_shards_only_retrain_and_a_last_run_judges_their_bank(run):
    command = f"+experiment=lds_mnist {DIGITS} attributor=grad_dot retrain.dir=bank retrain.stack=2 output_dir=out"
    for shard in ("0/2", "1/2"):
        run(f"{command} retrain.shard={shard}")
    assert sorted(path.name for path in Path("out").iterdir()) == ["shard-0", "shard-1"]
    assert not list(Path("out").rglob("model.ckpt"))
    run(f"{command} stages=partial_lds")
    assert json.loads(Path("out/results.json").read_text())["lds"]["grad_dot"]["missing"] == 0


def test_blame_from_the_command_line_and_tracin_on_its_checkpoints(run, capsys):
    small = "data.train_size=300 num_queries=40 trainer.max_epochs=3 retrain.devices=1 retrain.stack=2"
    run(
        f"+experiment=blame_mnist model=logreg attributor=tracin {small} retrain.num_subsets=4 "
        "retrain.runs_per_subset=2 blame.num_errors=1 blame.top=14 batch_size=16 blame.runs=2 "
        "callbacks=none output_dir=out"
    )
    results = json.loads(Path("out/results.json").read_text())
    assert results["blame"]["method"] == "tracin" and results["blame"]["proof"]["blamed"]["change"] > 0
    assert sum(results["audit"]["queries"].values()) == 40 and "flipped" in capsys.readouterr().out
    assert len(list(Path("out/checkpoints").iterdir())) == 3
    assert {"blame/rows", "audit/label_errors"} <= set(EventAccumulator("out").Reload().Tags()["images"])


def test_curation_from_the_command_line_and_a_reviewed_file(run, no_pictures):
    small = "+experiment=curate_mnist model=logreg data.train_size=300 batch_size=150 num_queries=100 "
    small += "trainer.max_epochs=8 retrain.devices=1 curate.splits=2"
    run(f"{small} curate.policy=drop_doubtful curate.runs=0 output_dir=out")
    assert json.loads(Path("out/results.json").read_text())["curate"]["dropped"] > 30
    run(f"{small} curate.edits=out/figures/edits.csv curate.runs=2 output_dir=again")
    accuracy = json.loads(Path("again/results.json").read_text())["curate"]["gain"]["accuracy"]
    assert EventAccumulator("again").Reload().Scalars("gain/accuracy_after")[0].value == pytest.approx(
        accuracy["after"]
    )
    with pytest.raises(SystemExit, match="for another dataset"):
        run(f"{small} curate.edits=out/figures/edits.csv seed=1")
