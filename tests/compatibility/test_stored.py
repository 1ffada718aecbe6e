"""Files that a release stored still open, whole. Those under stored/ are never made again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import lit_attrib
from lit_attrib import (
    Diagnostics,
    ModelBank,
    PredictionTable,
    audit,
    behavior,
    cli,
    compare,
    ground_truth,
    lds,
    load_scores,
)
from lit_attrib import counterfactuals as bex
from lit_attrib.counterfactuals.classifier import GlyphClassifier
from lit_attrib.storage import model_file
from lit_attrib.storage.files import Format
from tests.compatibility import stored_recipes
from tests.compatibility.stored_model import (
    INPUTS,
    LABELS,
    Stored,
    StoredData,
    head_after_training,
    query_logits,
    stored_loop,
)
from tests.run.conftest import run as run
from tests.toys import assert_same_bank, make_loop, margins, states


@pytest.fixture(autouse=True)
def copies(own_folder_and_seed):
    shutil.copytree(Path(__file__).with_name("stored"), ".", dirs_exist_ok=True)


def read(path):
    return json.loads(Path(path).read_text())


def test_every_version_of_every_format_has_a_file():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(lit_attrib.__file__).parent.rglob("*.py"))
    formats = re.findall(r'Format\("([\w.]+)", (\d+)\)', source)
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    wanted = [f"{name}/{version}" for name, latest in formats for version in range(1, int(latest) + 1)]
    assert len(wanted) > 10 and [one for one in wanted if one.encode() not in stored] == []


def test_a_bank_opens_and_grows_without_retraining_what_it_has():
    bank = ModelBank("bank")
    for subset, rows in enumerate(bank.subset_indices):
        expected = {"body.weight": 2 * torch.eye(2), "head.weight": head_after_training(rows)}
        torch.testing.assert_close(bank.state_dict(subset), expected)
        assert bank.history(subset).losses == pytest.approx([np.log(2)])
    before = [path.stat().st_ino for path in bank.paths]
    grown = stored_loop("bank", num_subsets=4).run()
    assert len(grown) == 4 and [path.stat().st_ino for path in grown.paths[:3]] == before
    assert torch.equal(stored_loop("anew").run().subset_indices, bank.subset_indices)


def test_a_paired_bank_opens_and_grows():
    stored = ModelBank("paired_bank")
    before = [path.stat().st_ino for path in stored.paths]
    assert stored.subset_indices.shape == (2, 9)
    grown = stored_loop("paired_bank", ratio=0.75, paired=True).run()
    assert [path.stat().st_ino for path in grown.paths[:2]] == before
    for subset, rows in enumerate(grown.subset_indices):
        torch.testing.assert_close(grown.state_dict(subset)["head.weight"], head_after_training(rows))


@pytest.mark.parametrize("folder", ["bank", "bank_of_outputs"])
def test_banks_give_their_ground_truth(folder):
    truth = ground_truth(folder, Stored(), StoredData(), accelerator="cpu")
    expected = torch.stack([margins(query_logits(rows), LABELS[12:]) for rows in truth.subset_indices])
    torch.testing.assert_close(truth.values[:, 0], expected, atol=1e-6, rtol=0)


@pytest.mark.usefixtures("no_pictures")
def test_a_run_is_listed_judged_and_repeated(run, capsys):
    results, scores = read("runs/old/results.json"), load_scores("runs/old/scores/grad_dot.safetensors")
    assert (scores.values.shape, scores.target, scores.details["method"]) == ((12, 6), "margin", "grad_dot")
    truth = torch.load("runs/old/ground_truth.pt", weights_only=True)
    assert lds(scores, truth).mean == pytest.approx(results["lds"]["grad_dot"]["mean"])

    assert cli.main(["runs"]) == 0
    assert re.search(rf"runs/old +Stored .*{results['lds']['grad_dot']['mean']:.3f}", capsys.readouterr().out)

    run(f"--config-path {Path('runs/old').absolute()} --config-name config")
    again = read("runs/old-2/results.json")
    assert list(Path("runs/old-2").glob("events.*")) and not list(Path("runs/old").glob("events.*"))
    assert again.keys() >= results.keys()
    assert {key: again["metrics"][key] for key in results["metrics"]} == pytest.approx(results["metrics"], abs=1e-4)
    torch.testing.assert_close(load_scores("runs/old-2/scores/grad_dot.safetensors").values, scores.values)


def test_a_prediction_table_gives_its_report_and_its_comparison():
    table, logits = PredictionTable.load("runs/old/predictions.safetensors"), query_logits(range(12))
    torch.testing.assert_close(table.logits, logits)
    assert torch.equal(table.labels, LABELS[12:]) and table.index.tolist() == list(range(6))

    stored, figures = read("report.json")["figures"], Diagnostics().report(table).figures
    assert stored["calibration/nll"] == pytest.approx(F.cross_entropy(logits, LABELS[12:]).item())
    assert {key: figures[key] for key in stored} == pytest.approx(stored, abs=1e-4)

    opposite = lit_attrib.prediction_table(-logits, LABELS[12:])
    stored, today = read("comparison.json"), read(compare("runs/old", opposite).save("compared") / "comparison.json")
    assert today.keys() >= stored.keys() and (today["broken"], today["p_value"]) == (
        stored["broken"],
        stored["p_value"],
    )


def test_a_suite_runs_and_compares_with_its_old_results():
    def predict(inputs):
        return [int(np.sum(one) > 0) if isinstance(one, np.ndarray) else int("good" in one) for one in inputs]

    results = behavior.run("suite", predict)
    outcomes = {name: test.outcomes for name, test in results.tests.items()}
    assert outcomes == {"test_old.py::test_case": ["failed", "passed"], "test_old.py::test_sign": ["passed"]}
    assert np.array_equal(results.tests["test_old.py::test_sign"].data(0)[0], INPUTS[:2])
    assert behavior.compare("behavior_results.json", results).changes == []
    constant = behavior.run("suite", lambda inputs: [1] * len(inputs))
    assert [change.inputs for change in behavior.compare("behavior_results.json", constant).newly_fixed] == [
        ["good café", "GOOD CAFÉ"]
    ]


def test_a_cached_glyph_classifier_loads_and_its_results_keep_their_columns():
    state, recipe = model_file.read_own("glyph_classifier.safetensors")
    classifier = GlyphClassifier(recipe["peak_lr"]).eval()
    classifier.load_state_dict(state)
    setting = {key: recipe[key] for key in ("n_corr", "corr_level", "seed")}
    images, labels = next(iter(bex.GlyphData(**setting).val_dataloader()))
    assert (classifier(images).argmax(dim=1) == labels).float().mean() > 0.85

    bex.Benchmark(n_samples=1, classifier=classifier, **setting).run("IS", "today", device="cpu")
    stored, today = pd.read_csv("counterfactuals.csv"), pd.read_csv("today/results.csv")
    assert set(stored) <= set(today) and stored["explainer"].tolist() == ["IS"]


def test_files_of_a_later_release_are_refused_and_left_alone(run, monkeypatch):
    path = ModelBank("bank").paths[0]
    path.write_bytes(path.read_bytes().replace(b"lit_attrib.model/1", b"lit_attrib.model/9"))  # a flipped bit
    state = stored_loop("bank").run().state_dict(0)
    with monkeypatch.context() as upgraded:
        upgraded.setattr(model_file, "FORMAT", Format("lit_attrib.model", 9))
        model_file.write_model(path, state)
    later = path.read_bytes()
    with pytest.raises(ValueError, match="Upgrade lit_attrib"):
        stored_loop("bank").run()
    assert path.read_bytes() == later
    with pytest.raises(SystemExit, match="Upgrade lit_attrib"):
        run(f"--config-path {Path('runs/old').absolute()} --config-name config format=lit_attrib.config/9")


def test_a_recipe_leaves_out_the_flags_that_come_and_go_with_torch():
    class WithAdamW(Stored):
        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.head.parameters(), amsgrad=True)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 2)]

    recipe = make_loop(WithAdamW, StoredData(), "other").recipe
    assert [key for key in recipe if key.startswith(("optimizer", "schedule")) and type(recipe[key]) is bool] == [
        "optimizer.0.amsgrad"
    ]


def files_of(folder):
    return {path: path.stat().st_ino for path in Path(folder).rglob("run_*")}


@pytest.mark.parametrize("kind", stored_recipes.LOOPS)
def test_each_kind_of_recipe_resumes_with_its_models_kept(kind):
    folder, loop = f"recipes/{kind}", stored_recipes.LOOPS[kind]
    kept = files_of(folder)
    assert len(loop(folder, runs_per_subset=2).run()) == 4 and kept.items() < files_of(folder).items()
    assert ModelBank(folder).checks is not None
    if kind != "stacked_dropout":  # whose masks came from the whole stack
        assert_same_bank(ModelBank(folder, runs_per_subset=1), loop("anew").run(), tolerance=1e-5)


def test_a_plain_functions_bank_resumes():
    kept = files_of("recipes/function")
    assert len(stored_recipes.plain_function("recipes/function", 3)) == 3
    assert kept.items() < files_of("recipes/function").items()


def test_stored_extra_models_and_proofs_are_reused():
    kept = files_of("recipes/family")
    stored_recipes.extra_models_and_proof("recipes/family")
    assert files_of("recipes/family") == kept


def test_a_bank_that_a_fault_made_opens_and_is_never_mixed_with_right_models():
    kept, loop = files_of("recipes/skipped_hook"), stored_recipes.SKIPPED_HOOK
    with pytest.raises(ValueError, match="one of its fits was repeated, and gave another model"):
        loop("recipes/skipped_hook", num_subsets=3).run()
    assert files_of("recipes/skipped_hook") == kept and len(states(ModelBank("recipes/skipped_hook"))) == 2

    by_hash = loop("{recipe}").dirpath
    Path("recipes/skipped_hook").rename(by_hash)
    assert loop("{recipe}").run().path.name == f"{by_hash.name}-2" and len(files_of(by_hash)) == 2


def test_a_bank_without_checks_refuses_other_data_in_an_audit():
    other = DataLoader(TensorDataset(INPUTS[:12].flip(0), LABELS[:12].flip(0)), 5)
    assert len(audit("bank", Stored(), StoredData(), StoredData(), accelerator="cpu").train) == 12
    with pytest.raises(ValueError, match="not that of the bank"):
        audit("bank", Stored(), other, StoredData(), accelerator="cpu")


def test_a_bank_with_checks_is_reused_and_grown():
    kept = files_of("checked_bank")
    assert (
        len(stored_loop("checked_bank", num_subsets=4).run()) == 4 and kept.items() < files_of("checked_bank").items()
    )
