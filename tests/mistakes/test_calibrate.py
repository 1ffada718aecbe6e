import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from lit_attrib import Decision, calibrate, prediction_table
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.thresholds import for_precision, for_recall


def drawn(size, columns, exclusive=True, bias=0.0, seed=0):
    """Logits that are right after dividing by 2 and taking off the bias."""
    rng = np.random.default_rng(seed)
    true = 4 * rng.normal(size=(size, columns))
    labels = (
        (true + rng.gumbel(size=true.shape)).argmax(1) if exclusive else rng.random(true.shape) < special.expit(true)
    )
    return torch.tensor(2 * (true + bias)).float(), torch.tensor(labels).long()


def test_scaling_finds_the_temperature_and_a_bias_only_where_there_is_one():
    plain = calibrate(prediction_table(*drawn(3000, 3)))
    assert plain.temperature == pytest.approx(2, rel=0.07) and not plain.bias.any()
    biased = calibrate(prediction_table(*drawn(3000, 3, bias=np.array([1.0, 0, -1]))))
    assert biased.bias.tolist() == pytest.approx([-1, 0, 1], abs=0.2)
    logits, labels = drawn(2000, 1, False, bias=1)
    platt = LogisticRegression(C=1e6).fit(logits, labels[:, 0]).predict_proba(logits)[:, 1]
    np.testing.assert_allclose(calibrate(prediction_table(logits, labels))(logits[:, 0]), platt, atol=2e-3)


@pytest.mark.parametrize(("columns", "exclusive"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize(("goal", "target"), [("precision", 0.95), ("recall", 0.75), ("accuracy", 0.95)])
def test_a_promise_holds_on_new_data_without_giving_much_away(columns, exclusive, goal, target):
    decision = calibrate(prediction_table(*drawn(4000, columns, exclusive, 0.5)), **{goal: target})
    logits, labels = drawn(20_000, columns, exclusive, 0.5, seed=1)
    answers = decision.decide(logits)
    assert answers.shape == labels.squeeze(-1).shape and "95% confidence" in repr(decision)
    if goal == "accuracy":
        reached = np.array([(answers == labels.squeeze(-1))[answers >= 0].double().mean()])
    else:
        options = {"average": None, "labels": [1] if columns == 1 else [0, 1, 2]}
        reached = getattr(sk, f"{goal}_score")(labels.squeeze(-1), answers, **options)
    assert (reached > target - 0.005).all() and (reached < target + 0.07).all()  # the new data has its own noise


def test_thresholds_break_their_promise_no_more_often_than_the_risk():
    """A score s is right with chance s, so above t the precision is (1 + t) / 2 and the recall 1 - t^2."""
    rng, broken = np.random.default_rng(0), []
    for scores in rng.random((400, 1500)):
        right = rng.random(1500) < scores
        precise, complete = for_precision(scores, right, 0.8, 0.05), for_recall(scores, right, 0.9, 0.05)
        broken.append([(1 + precise) / 2 < 0.8, 1 - complete**2 < 0.9])
    assert (np.sum(broken, axis=0) <= stats.binom.ppf(0.99, 400, 0.05)).all() and np.sum(broken, axis=0).all()


@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.8, 0.9]))
def test_an_accepted_threshold_passes_an_exact_test_also_with_ties(seed, target):
    rng = np.random.default_rng(seed)
    right = rng.random(300) < (scores := rng.integers(3, 11, 300) / 10)
    if (threshold := for_precision(scores, right, target, 0.05)) is not None:
        taken = right[scores > threshold]
        assert stats.binomtest(int(taken.sum()), len(taken), target, "greater").pvalue <= 0.05


def test_goals_for_single_labels_and_costs():
    logits, labels = drawn(3000, 3, False)
    table = prediction_table(logits, labels.where(torch.rand(3000, 3) > 0.1, -1), class_names=["a", "b", "c"])
    decision = calibrate(table, cost={"b": (1, 9)})
    assert torch.equal(decision.decide(logits), (decision(logits) > torch.tensor([0.5, 0.1, 0.5])).long())
    assert calibrate(table, recall={2: 0.98}).offsets.sign().tolist() == [0, 0, 1]

    logits, labels = drawn(3000, 3)
    costs, table = torch.tensor([[0.0, 1, 1], [20, 0, 20], [1, 1, 0]]), prediction_table(logits, labels)
    decision = calibrate(table, cost=costs)
    assert torch.equal(decision.decide(logits), (decision(logits) @ costs).argmin(1))
    answers = calibrate(table, recall={1: 0.98}).decide(logits)
    assert answers.min() == 0 and sk.recall_score(labels, answers, average=None)[1] > 0.98


@pytest.mark.parametrize("goal", [{"precision": 0.9}, {"cost": 1 - np.eye(3)}])
def test_it_saves_loads_and_exports(goal):
    logits, labels = drawn(2000, 3, bias=np.array([1.0, 0, 0]))
    (decision := calibrate(prediction_table(logits, labels), **goal)).save("decision.json")

    class Shipped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.decision = Decision.load("decision.json")

        def forward(self, logits):
            return self.decision(logits), self.decision.decide(logits)

    exported = torch.export.export(Shipped(), (logits[:4],), dynamic_shapes=[{0: torch.export.Dim("batch")}]).module()
    torch.testing.assert_close(exported(logits), (decision(logits), decision.decide(logits)), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": 0.99}, r"cannot support .* 0.99 for '0' \(it takes at least 499 such answers"),
        ({"recall": 0.9}, "cannot support"),
        ({"precision": 1}, "No number of samples"),
        ({"precision": 95}, "at most 1"),
        ({"precision": 0.5, "recall": 0.5}, "one goal"),
        ({"precision": {"cow": 0.5}}, "no class 'cow'"),
        ({"cost": (1, 2)}, "3 x 3 matrix"),
    ],
)
def test_what_cannot_be_promised_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        calibrate(prediction_table(*drawn(300, 3)), **options)
