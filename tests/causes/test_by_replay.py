"""Where auto, blame, prove and curate take replay."""

from functools import partial

import pytest
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Subset

from lit_attrib import Edits, ModelBank, attribute, blame, curate, ground_truth
from lit_attrib.exceptions import InputError
from tests.attribution.test_replay import Case
from tests.causes.planted import TEST, Learner, loop_on, planted
from tests.tasks.modules import CASES, Module
from tests.toys import Toy, loader, make_loop, trained


@pytest.mark.parametrize(
    ("make_module", "queries", "method"),
    [(Toy, 16, "replay"), (Toy, 17, "influence"), (partial(Case, torch.optim.RMSprop), 2, "influence")],
)
def test_auto_takes_replay_for_few_queries_of_a_paired_loop(make_module, queries, method):
    loop = make_loop(make_module, loader(16), ratio=0.9, paired=True, stack="auto")
    assert attribute("auto", make_module(), loader(16), loader(queries, seed=1), loop=loop).details["method"] == method


def test_blame_by_replay_is_proved_by_paired_fits_with_other_seeds():
    data = DataLoader(planted(120, 24), 60, shuffle=True)
    make_module = partial(Toy, 0.1, partial(torch.nn.Linear, 40, 3))
    loop = loop_on(data, make_module=make_module, ratio=0.99, paired=True)
    found = blame(trained(make_module(), data, 12), data, TEST, loop, num_errors=4)
    assert found.scores.details["method"] == "replay" and (found.ranking["index"][:6] < 24).sum() >= 4
    proof = found.prove(remove=6, runs=3)
    assert proof.loc["blamed", "low"] > abs(proof.loc["random", "change"])
    recipes = [ModelBank(path).recipe for path in (loop.dirpath / "proof").iterdir()]
    assert len(recipes) == 3 and all(recipe["paired"] and recipe["stream"] == 3 for recipe in recipes)


def test_curate_drops_sound_samples_that_raise_the_validation_loss():
    data, validation = planted(120, 12), DataLoader(Subset(TEST.dataset, range(150)), 150)
    loop = loop_on(data, trainer={"max_epochs": 6})
    edits = curate(loop, validation, policy="drop", splits=2, drop_harmful=4)
    harmful = edits.frame[edits.frame["reason"].str.contains("validation loss")]
    assert len(harmful) == 4 and (harmful["p_wrong"] <= 0.5).all() and set(harmful["index"]) < set(edits.dropped)
    kept = sorted(set(range(120)) - set(edits.dropped))
    options = {"subsets": [[*kept, *harmful["index"]], kept], "paired": True, "runs_per_subset": 4}
    bank = loop_on(data, "own", trainer={"max_epochs": 6}, **options).run()
    before, after = -ground_truth(bank, Learner(), validation, "loss").values.mean(dim=(1, 2))
    assert before - after == pytest.approx(harmful["harm"].sum(), rel=0.5)
    edits.save("edits.csv")
    loaded = Edits.load("edits.csv")
    assert loaded.dropped == edits.dropped and loaded.frame["harm"].max() == pytest.approx(edits.frame["harm"].max())
    assert set(harmful["index"]) <= edits._found.previews["train"].keys() and "look right: 4." in str(edits)
    with pytest.raises(InputError, match="Pass validation"):
        curate(loop, drop_harmful=4)


class BySGD(Module):
    """Whose few steps a derivative follows closely, unlike Adam's first."""

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2)


def error_by_hand(outputs, targets):
    return ((outputs[:, 0] - targets.nan_to_num()) ** 2).where(~targets.isnan(), 0).mean()


def test_harm_to_a_relabelled_regression_is_measured_on_a_datamodules_labelled_validation_data(one_core):
    case, make_module = CASES["regression"], partial(BySGD, partial(torch.nn.Linear, 4, 1), error_by_hand)
    train, validation, test = case.loader(60, batch_size=60), case.loader(40, 1, 40), case.loader(8, 2)
    train.dataset.tensors[1][:4] += 6
    validation.dataset.tensors[1][::2] = torch.nan
    data = LightningDataModule.from_datasets(train.dataset, validation.dataset, test.dataset, batch_size=60)
    data.val_dataloader, data.test_dataloader = lambda: validation, lambda: test
    options = {"trainer": {"max_epochs": 4}, "stack": "auto"}
    edits = curate(make_loop(make_module, train, **options), data, policy="relabel", splits=2, drop_harmful=1)
    assert len(edits.chosen_on) == 40 and edits.relabelled
    harmful = edits.frame[edits.frame["reason"].str.contains("validation loss")].iloc[0]
    kept = sorted(set(range(60)) - set(edits.dropped))
    mended = DataLoader(Edits.of(relabel=edits.relabelled).apply(train.dataset), 60)
    options |= {"subsets": [[*kept, harmful["index"]], kept], "paired": True, "runs_per_subset": 4}
    truth = ground_truth(make_loop(make_module, mended, "own", **options).run(), make_module(), validation)
    before, after = -truth.values.nanmean(dim=(1, 2))
    assert before - after == pytest.approx(harmful["harm"], rel=0.3)


@pytest.mark.parametrize(("name", "cell"), [("multi-label", ("b", "not b")), ("language", ("dog", "the"))])
def test_replay_follows_the_cells_of_a_mistake(name, cell, one_core):
    case = CASES[name]
    train, queries = case.loader(40, batch_size=40), case.loader(20, seed=1)
    make_module = partial(BySGD, *case.make_module.args, **case.make_module.keywords)
    loop, untrained = make_loop(make_module, train, stack="auto"), make_module()
    with torch.no_grad():  # it then says no to every label, and "the" for every word
        untrained.state_dict()[list(untrained.state_dict())[-1]].fill_(-20)[1] += 10
    found = blame(untrained, train, queries, loop, attributor="replay", cell=cell, num_errors=2)
    assert set(found.errors["label"].str.strip()) == {cell[0]} and found.scores.details["agreement"] > 0.99
