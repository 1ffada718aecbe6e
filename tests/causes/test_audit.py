import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader

from lit_attrib import Audit, audit
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.luck import verdicts
from tests.causes.test_blame import QUERIES, make_module, pictures
from tests.toys import Toy, loader, make_loop


def test_against_a_loop_over_the_models_and_flipped_labels_come_first(tmp_path):
    data = DataLoader(pictures(90, 0, 0, 0), 15, shuffle=True)
    inputs, labels = data.dataset.tensors
    labels[:9] = (labels[:9] + 1) % 3
    bank = make_loop(make_module, data, num_subsets=12, runs_per_subset=2, stack=24, trainer={"max_epochs": 15}).run()
    found, module = audit(bank, make_module(), data, QUERIES), make_module()

    outputs, wrong = [], []
    for fit in bank.fits:
        module.load_state_dict(bank.state_dict(*fit))
        outputs.append(module(inputs).softmax(1).detach())
        wrong.append(module(QUERIES.dataset.tensors[0]).argmax(1) != QUERIES.dataset.tensors[1])
    for row in found.train.to_dict("records"):
        seen = torch.tensor([row["index"] in bank.subset_indices[fit.subset] for fit in bank.fits])
        p, label = torch.stack(outputs)[:, row["index"]], labels[row["index"]]
        right = (p.argmax(1) == label).float()
        expected = p[~seen, label].mean(), right[seen].mean() - right[~seen].mean(), (~seen).sum()
        assert (row["held_out_probability"], row["memorisation"], row["held_out_models"]) == pytest.approx(
            [float(figure) for figure in expected], abs=1e-5
        )
    assert roc_auc_score(found.train["index"] < 9, found.train["p_wrong"]) > 0.98
    assert found.train["p_wrong"].is_monotonic_decreasing
    assert found.train["label_number"].tolist() == labels[found.train["index"].tolist()].tolist()
    assert found.train.set_index("index").loc[0, ["suggested", "suggested_number"]].tolist() == ["cat", 0]
    assert found.queries.sort_values("index")["wrong"].tolist() == pytest.approx(torch.stack(wrong).double().mean(0))
    assert (found.save(tmp_path / "audit") / "audit_label_errors.png").exists()
    assert Audit.load(tmp_path / "audit").train.equals(found.train)


def test_a_sample_that_no_model_left_out_has_no_figure_and_other_data_is_refused():
    bank = make_loop(num_subsets=1).run()
    train = audit(bank, Toy(), loader(), loader(5)).train
    assert set(train["index"][train["held_out_probability"].isna()]) == set(bank.subset_indices[0].tolist())
    with pytest.raises(InputError, match="dataset of 64 samples, not 30"):
        audit(bank, Toy(), loader(30), loader(5))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(arrays(float, (4, 3, 2), elements=st.sampled_from([0.0, 1.0])))
def test_the_seeds_part_is_a_ratio_of_variances(wrong):
    share, seed, _ = verdicts(wrong)
    with np.errstate(invalid="ignore"):
        expected = np.minimum(wrong.var(axis=1, ddof=1).mean(axis=0) / wrong.var(axis=(0, 1)), 1)
    np.testing.assert_allclose([share, seed], [wrong.mean(axis=(0, 1)), expected])
    assert not {"luck of the seed", "depends on the data"} & set(verdicts(wrong[:, :1])[2])
