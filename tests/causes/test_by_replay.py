"""Where auto, blame, prove and curate take replay."""

from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader, Subset

from lit_attrib import Edits, ModelBank, attribute, blame, curate, ground_truth
from lit_attrib.exceptions import InputError
from tests.attribution.test_replay import Case
from tests.causes.planted import TEST, Learner, loop_on, planted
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
    assert Edits.load("edits.csv").dropped == edits.dropped
    with pytest.raises(InputError, match="Pass validation"):
        curate(loop, drop_harmful=4)
