"""Edits on datasets of every shape, and on their way through a spreadsheet."""

from collections import namedtuple
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset, TensorDataset

from lit_attrib import Edits
from lit_attrib.exceptions import InputError
from lit_attrib.samples.edited import DatasetIdentity

X, Y = torch.arange(24.0).view(12, 2) + 0.5, [0, 1, 2] * 4
Pair = namedtuple("Pair", "y x")


@dataclass(frozen=True)
class Record:
    x: torch.Tensor
    label: int


def saved(dataset=None):
    frame = Edits.of(drop=[1], relabel={3: 2}).frame.merge(pd.DataFrame({"index": range(12), "label": Y}), "right")
    frame = frame.fillna({"action": "keep"}).assign(label_name=["cat", "=Dög", "a, b"] * 4, p_wrong=0.25)
    return Edits(frame, DatasetIdentity.of(TensorDataset(X, torch.tensor(Y)) if dataset is None else dataset, 12))


@pytest.mark.parametrize(
    "sample",
    [
        lambda x, y: (x, y),
        lambda x, y: [x, "a.png", np.int32(y)],
        lambda x, y: (x, torch.eye(3)[y] * 0.7 + 0.1),
        lambda x, y: {"x": x, "target": torch.tensor([float(y)]), "fold": 1},
        lambda x, y: Pair(y, x),
        lambda x, y: Record(x, y),
    ],
)
@pytest.mark.parametrize("typed", [False, True])
def test_a_new_label_has_the_datasets_own_form(sample, typed):
    dataset = list(map(sample, X, Y))
    edited = (Edits.of(drop=[1], relabel={3: 2}) if typed else saved(dataset)).apply(dataset)
    expected = [sample(X[index], 2 if index == 3 else Y[index]) for index in range(12) if index != 1]
    assert repr(list(edited)) == repr(expected) == repr(next(iter(DataLoader(edited, 11, collate_fn=list))))
    assert repr(dataset) == repr(list(map(sample, X, Y)))


@given(st.dictionaries(st.integers(0, 11), st.sampled_from([None, 0, 1, 2])))
def test_any_edits_survive_a_file_and_apply(changes):
    drop, relabel = [k for k, v in changes.items() if v is None], {k: v for k, v in changes.items() if v is not None}
    Edits.of(drop=drop, relabel=relabel).save("edits.csv")
    edited = Edits.load("edits.csv").apply(TensorDataset(X, torch.tensor(Y)))
    assert [(x[0] // 2, y) for x, y in edited] == [(n, relabel.get(n, Y[n])) for n in range(12) if n not in drop]


def test_unclear_labels_need_their_place_and_numbers_from_1_are_followed():
    edits, triples = Edits.of(relabel={3: 2}), [(x, y, n % 2) for n, (x, y) in enumerate(zip(X, Y, strict=True))]
    with pytest.raises(InputError, match=r"any of 1, 2. Pass label="):
        edits.apply(triples)
    assert edits.apply(triples, label=-2)[3][1:] == saved(triples).apply(triples)[2][1:] == (2, 1)
    assert edits.apply(triples, label=lambda sample, label: (sample[0], -label))[3][1] == -2
    from_one = [(x, y + 1) for x, y in zip(X, Y, strict=True)]
    assert saved(from_one).apply(from_one)[2][1] == 3
    with pytest.raises(InputError, match="class 7"):
        Edits.of(relabel={3: 7}).apply(from_one)


def test_another_dataset_is_refused():
    saved().save("edits.csv")
    edits, own = Edits.load("edits.csv"), TensorDataset(X, torch.tensor(Y))
    resized, reordered = TensorDataset(2 * X, torch.tensor(Y)), Subset(own, [1, 0, *range(2, 12)])
    for other, message in [
        (resized, "another dataset"),
        (edits.apply(own), "of 12 samples"),
        (DataLoader(own), "loader"),
    ]:
        with pytest.raises(InputError, match=message):
            edits.apply(other)
    assert edits.apply(resized, other_inputs=True)[2][1] == 2
    with pytest.raises(InputError, match="labels that the edits list are not in these samples"):
        edits.apply(reordered, other_inputs=True)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda frame: frame.to_csv(index=False).encode("utf-8-sig"),
        lambda frame: ("sep=;\r\n" + frame.to_csv(index=False, sep=";", decimal=",")).encode("cp1252"),
        lambda frame: frame.to_csv(sep="\t").encode("utf-16"),
        lambda frame: ("My review,,\n\n" + frame.iloc[::-1, ::-1].to_csv(index=False) + ",,,\n").encode(),
        lambda frame: frame.rename(columns=lambda name: f" {name.title().replace('_', ' ')}").to_csv().encode(),
        lambda frame: frame.assign(action=frame["action"].str.upper() + " ", note="ok").to_csv().encode(),
        lambda frame: frame.query("action != 'keep'").astype({"index": float}).to_csv().encode(),
        lambda frame: frame.assign(new_label="A, B").to_csv().encode(),
    ],
)
def test_a_file_comes_back_from_a_spreadsheet(rewrite):
    saved().save("edits.csv")
    assert "'=Dög" in Path("edits.csv").read_text("utf-8")
    Path("back.csv").write_bytes(rewrite(pd.read_csv("edits.csv")))
    edits = Edits.load("back.csv")
    assert (edits.dropped, edits.relabelled, edits.identity) == ([1], {3: 2}, saved().identity)
    assert set(edits.frame["p_wrong"]) == {0.25} and edits.apply(TensorDataset(X, torch.tensor(Y)))[2][1] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3,drop", "no header"),
        ("index,action\n3,remove", "line 2: the action 'remove'"),
        ("index,action\n3,relabel", "line 2: .*new_label is empty"),
        ("index,action,new_label\n3,relabel,cat", "pass class_names="),
        ("index,action\n\n-3,drop", "line 3: index is '-3'"),
        ("index,action\n1.5,drop", "whole number"),
        ("index,action\n1.000,drop", "could mean 1, 1000"),
        ("index,action\n,drop", "index is missing"),
        ("index,action\n3,drop\n3,keep", "line 3: .*another edit"),
        ('index,action,note\n3,drop,"odd\n4,drop,', "never closed"),
        ("index,action\n3,drop,4", "more cells than columns"),
        ("index,action,label,label_name\n1,keep,0,cat\n2,keep,0,cat\n3,keep,0,dog", "line 4: label and label_name"),
        ("index,action,label,label_name\n1,keep,0,cat\n2,keep,0,cat\n3,keep,1,cat", "line 4: label and label_name"),
        ("index,action,format\n3,drop,lit_attrib.edits/99", "Upgrade"),
        ("index,action,fingerprint\n3,drop,12 of", "fingerprint .* was altered"),
        ("index,action,fingerprint\n3,drop,a\n4,drop,b", "several datasets"),
    ],
)
def test_a_faulty_file_is_refused_by_its_line(text, message):
    Path("typed.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Edits.load("typed.csv")


def test_typed_names_grouped_digits_and_a_review_is_never_overwritten():
    Path("edits.csv").write_text(review := 'Index;Action;New label\n"1,204";relabel;Dog\n5;drop\n5;drop')
    edits = Edits.load("edits.csv", class_names=["cat", "dog"])
    assert (edits.dropped, edits.relabelled) == ([5], {1204: 1})
    edits.save("edits.csv")
    edits.save("edits.csv")
    assert [path.read_text() for path in Path().glob("*.bak")] == [review]
    with pytest.raises(InputError, match="sample 1204 cannot be made: its action"):
        replace(edits, frame=edits.frame.assign(action="fix")).apply([])
