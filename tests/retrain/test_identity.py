"""A bank serves only the code and data that made it, and touches no file but its own."""

from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

from lit_attrib import ModelBank, attribute, audit, blame, ground_truth, lds, load_scores, retrain_subset
from lit_attrib.exceptions import InputError, RetrainError
from tests.retrain.test_loop import stamps
from tests.retrain.test_stack import plateau, toy
from tests.toys import Toy, assert_same_bank, blobs, loader, make_loop, smooth_net


def edited(body, **names):
    """The same class, after its author has changed its training step."""
    scope = {"F": F, "__name__": "project"} | names
    exec(f"def training_step(self, batch, batch_idx):\n    z, y = self(batch[0]), batch[1]\n    {body}", scope)
    return toy(lambda: nn.Sequential(nn.Dropout(0.1), smooth_net()), training_step=scope["training_step"])


PLAIN = "return F.cross_entropy(z, y) * SCALE"
LATE = "return F.cross_entropy(z, y) * (SCALE if self.current_epoch < 1 else LATER)"
EDITS = {
    "the loss": ((PLAIN, {}), ("return F.cross_entropy(z, y, label_smoothing=0.3)", {})),
    "a global": ((PLAIN, {}), (PLAIN, {"SCALE": 2})),
    "a later epoch": ((PLAIN, {}), (LATE, {"LATER": 1.1})),
    "a global of a later epoch": ((LATE, {"LATER": 1}), (LATE, {"LATER": 1.1})),
}


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_changes_the_models_gets_another_bank(edit, stack):
    before, after = (edited(body, **{"SCALE": 1} | names) for body, names in EDITS[edit])
    loop = partial(make_loop, stack=stack)
    old, named = loop(before, path="{recipe}").run(), stamps(loop(before, path="named").run())
    new = loop(after, path="{recipe}").run()
    assert new.path.name == f"{old.path.name}-2"
    assert_same_bank(new, loop(after, path="fresh").run())
    assert [loop(one, path="{recipe}").dirpath for one in (before, after)] == [old.path, new.path]
    with pytest.raises(InputError, match="other code or data"):
        loop(after, path="named").run()
    assert stamps(ModelBank("named")) == named


@pytest.mark.parametrize("stack", [1, 3])
def test_a_new_log_line_keeps_the_bank_and_costs_one_check(stack, capsys):
    kept = stamps(make_loop(edited(PLAIN, SCALE=1), stack=stack).run())
    for checks in (1, 0):
        capsys.readouterr()
        assert stamps(make_loop(edited(f"self.log('top', z.max()); {PLAIN}", SCALE=1), stack=stack).run()) == kept
        assert capsys.readouterr().err.count("one of its fits is repeated") == checks
    assert sorted(path.name for path in Path("bank").iterdir()) == ["checks.json", "manifest.json", "subsets"]


def test_extra_models_of_other_code_are_not_reused_even_before_the_bank_has_a_model():
    old, new = (make_loop(edited(PLAIN, SCALE=scale)).extra_models(2) for scale in (1, 2))
    assert (old.path.name, new.path.name) == ("extra", "extra-2")


def test_an_edit_inside_what_a_plain_function_calls_is_noticed():
    def run(body):
        scope = {"nn": nn, "__name__": "project"}
        exec(f"def build():\n    return {body}\ndef train(loader):\n    return build()", scope)
        return retrain_subset(
            scope["train"], "bank", retrain_num=2, expectation_sample=1, dataloader=loader(), devices=1
        )

    kept = stamps(run("nn.Linear(5, 3)"))
    assert stamps(run("nn.Linear(5, 3).train()")) == kept
    with pytest.raises(InputError, match="other code"):
        run("nn.Linear(5, 4)")


def reordered():
    return DataLoader(TensorDataset(*blobs()[torch.randperm(64)]), 8)


def one_label_changed():
    x, y = blobs().tensors
    return DataLoader(TensorDataset(x, torch.cat([y[:40], (y[40:41] + 1) % 3, y[41:]])), 8)


@pytest.mark.parametrize(
    "other", [reordered, one_label_changed, partial(loader, seed=7), partial(loader, sampler=range(60))]
)
def test_other_training_data_is_refused_everywhere(other):
    loop, module, queries = make_loop(), Toy(), loader(9, seed=1)
    calls = [
        lambda: attribute("grad_dot", module, other(), queries, loop=loop),
        lambda: blame(module, other(), queries, loop),
        lambda: audit(loop.run().path, module, other(), queries),
        lambda: lds(attribute("grad_dot", module, other(), queries), ground_truth(loop.run(), module, queries)),
    ]
    for call in calls:
        with pytest.raises(InputError, match="training data"):
            call()


def test_the_same_samples_are_known_in_any_batches_and_with_a_further_part():
    named = DataLoader([(x, int(y), f"{number}.png") for number, (x, y) in enumerate(blobs())], 5)
    assert len(audit(make_loop().run(), Toy(), named, loader(9)).train) == 64


def test_scores_follow_their_queries():
    module, truth = Toy(), ground_truth(make_loop(num_subsets=8, stack=8).run(), Toy(), loader(9, seed=1))
    scores = partial(attribute, "grad_dot", module, loader())
    right = scores(loader(9, seed=1))
    scores(loader(9, seed=1, sampler=torch.randperm(9).tolist()), path="shuffled.safetensors")
    torch.testing.assert_close(lds(load_scores("shuffled.safetensors"), truth).per_query, lds(right, truth).per_query)
    torch.testing.assert_close(
        attribute("shuffled.safetensors", module, loader(), loader(9, seed=1)).values, right.values
    )
    with pytest.raises(InputError, match="other queries"):
        lds(scores(loader(9, seed=2)), truth)
    with pytest.raises(InputError, match="other queries"):
        attribute("shuffled.safetensors", module, loader(), loader(9, seed=2))


def test_a_row_too_many_and_masks_are_refused():
    masks = torch.rand(40, 20).argsort(dim=1) < 10
    values, subsets = torch.randn(40, 3), masks.nonzero()[:, 1].view(40, 10)
    with pytest.raises(InputError, match="a row too many"):
        lds(torch.randn(21, 3), (values, subsets))
    assert lds(F.pad(torch.randn(20, 3), (0, 0, 0, 5)), (values, subsets), resamples=0).undefined == 0
    with pytest.raises(InputError, match="mask"):
        lds(torch.randn(20, 3), (values, masks.long()))
    with pytest.raises(InputError, match="mask"):
        make_loop(subsets=(torch.rand(2, 64) < 0.5).long()).run()


def test_an_empty_list_of_indices_is_named():
    Path("theirs/0").mkdir(parents=True)
    Path("theirs/0/indices.txt").write_text("\n")
    with pytest.raises(InputError, match=r"indices\.txt must list"):
        _ = ModelBank("theirs").subset_indices


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    make_loop(path="~/bank").run()
    ground_truth("~/bank", Toy(), loader(5)).save("~/truth.pt")
    attribute("grad_dot", Toy(), loader(), loader(5), path="~/scores.safetensors")
    assert attribute("~/scores.safetensors", Toy(), loader(), loader(5)).values.shape == (64, 5)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


HELD_OUT = loader(20, seed=1)
STEERED = {
    "early stopping": {"trainer": {"callbacks": [EarlyStopping("val_loss")]}, "val_loader": HELD_OUT},
    "plateau": {"make_module": toy(configure_optimizers=plateau, val_dataloader=lambda self: HELD_OUT)},
    "a hook": {
        "make_module": toy(on_validation_end=lambda self: setattr(self.trainer, "should_stop", self.current_epoch > 0)),
        "val_loader": HELD_OUT,
    },
}


@pytest.mark.parametrize("how", STEERED)
def test_queries_that_steered_the_fits_are_recorded(how):
    bank = make_loop(**STEERED[how]).run()
    assert not ground_truth(bank.path, Toy(), loader(20, seed=2)).caveats
    with pytest.warns(UserWarning, match="steered the fits"):
        assert ground_truth(bank.path, Toy(), DataLoader(Subset(HELD_OUT.dataset, [9, 3, 4]), 2)).caveats


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("manifest.json", '{"name": "my data"}'),
        ("manifest.json", '[{"file": "a.wav"}]'),
        ("manifest.json", '{"file": "a.wav"}\n{"file": "b.wav"}\n'),
        ("checks.json", "[1]"),
        ("shared.safetensors", "weights of my own"),
        ("subsets/00000/run_0.safetensors", "mine"),
    ],
)
def test_a_file_of_the_users_under_one_of_our_names_is_left_alone(name, text):
    theirs = Path("bank", name)
    theirs.parent.mkdir(parents=True)
    theirs.write_text(text)
    with pytest.raises(InputError, match=theirs.name):
        make_loop().run()
    assert theirs.read_text() == text


def test_a_failed_job_removes_only_its_own_files():
    theirs = [Path("bank/subsets/split.csv"), Path("bank/subsets/00001/notes.txt")]
    theirs[1].parent.mkdir(parents=True)
    for path in theirs:
        path.write_text("1,2")
    with pytest.raises(RetrainError):
        make_loop(partial(Toy, lr=float("inf"))).run()
    assert {path for path in Path("bank").rglob("*") if path.is_file()} == set(theirs)


def test_a_bank_needs_no_hard_links(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(38, "Function not implemented")

    body = nn.Linear(5, 5).requires_grad_(False)
    probe = toy(lambda: nn.Sequential(body, nn.Linear(5, 3)))
    linked = make_loop(probe, path="linked").run()
    monkeypatch.setattr("os.link", refuse)
    loop = make_loop(probe)
    assert_same_bank(loop.run(), linked)
    assert torch.equal(loop.extra_models(2).state_dict(1)["net.0.weight"], body.weight)


@pytest.mark.parametrize("address", ["s3://bucket/bank", "memory://bank"])
def test_a_bank_on_an_object_store_is_refused_at_once(address, tmp_path):
    function = partial(retrain_subset, print, dataloader=loader())
    for opener in (lambda path: make_loop(path=path), ModelBank, function):
        with pytest.raises(InputError, match="local or mounted folder"):
            opener(address)
    assert not list(tmp_path.iterdir())


def test_a_loop_on_edited_data_trains_what_a_new_loop_would():
    x, y = blobs().tensors
    edited = DataLoader(TensorDataset(x, y.roll(1)), 8, shuffle=True)
    loop = make_loop()
    bank = loop.on_data(edited).run()
    assert_same_bank(bank, make_loop(data=edited, path="new").run())
    assert bank.path.is_relative_to(loop.run().path)
