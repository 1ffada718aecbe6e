import math
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import special, stats

from lit_attrib import behavior
from lit_attrib.behavior import Model
from lit_attrib.exceptions import InputError
from lit_attrib.metrics.proportions import wilson_interval
from tests.behavior.helpers import echo, generated, only, suite_of

P, F, NA, E = "passed", "failed", "not_applicable", "errored"


def outcomes(test_type, cases, model=echo, **options):
    return only(behavior.run(suite_of(test_type, cases, **options), model)).outcomes


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_wilson_interval(total, share):
    failed = round(share * total)
    assert wilson_interval(failed, total) == pytest.approx(
        stats.binomtest(failed, total).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize(
    "model",
    [
        echo,
        Model(echo, class_names=["Other", "Très Bien"]),
        lambda texts: [{"très bien": float(text != "other"), "other": float(text == "other")} for text in texts],
    ],
    ids=["bare labels", "named classes", "scores"],
)
def test_a_label_is_its_class_however_it_was_typed(model):
    typed = ["très bien", "Très Bien", " très\xa0 bien ", "tre\u0300s bien", ["OTHER", "TRÈS BIEN"], "Other "]
    cases = [{"data": "très bien", "label": label} for label in typed] + [{"data": "other", "label": "other"}]
    assert outcomes("unit", cases, model) == [P] * 5 + [F, P]
    assert outcomes("dir", [["très bien", "other"]], model, direction="up", target="TRÈS BIEN") == [F]


def test_a_number_typed_as_text_is_that_class():
    assert outcomes("unit", [{"data": [0.1, 0.9], "label": label} for label in ("1", "0")]) == [P, F]
    assert outcomes("unit", [{"data": data, "label": 7} for data in ("7", "3")]) == [P, F]
    assert outcomes("unit", [{"data": data, "label": "true"} for data in (True, False)]) == [P, F]


def test_spelling_counts_for_a_model_that_tells_cases_apart():
    cases = [{"data": data, "label": label} for data, label in ["aa", "AA", "aA", "bB"]]
    assert outcomes("unit", cases) == [P, P, F, F]


def test_the_report_names_labels_that_are_spelt_like_no_class(capsys):
    behavior.run(
        suite_of("unit", [{"data": "good", "label": label} for label in ("good", "Good", "godo")]), echo
    ).show()
    assert "read as a class: 'Good' as 'good'\nLabels that the model never gave: 'godo'\n" in capsys.readouterr().out


def test_invariance_needs_both_a_new_label_and_a_move():
    cases = [[0.9, 0.6], [0.54, 0.46], [0.55, 0.45], [0.56, 0.45], [0.7, 0.7], [0.9, 0.9, 0.8, 0.1], [0.9, None]]
    model = Model(lambda inputs: np.array(inputs, dtype=np.float32), outputs="probabilities")
    test = only(behavior.run(suite_of("invariance", cases, max_failure_rate=0.5), model))
    assert test.outcomes == [P, P, P, F, NA, F, E]
    assert (test.passed, test.failed, test.not_applicable, test.errored, test.failure_rate) == (3, 2, 1, 1, 0.4)
    assert test.status == E and test.interval == wilson_interval(2, 5)
    assert [(case.number, case.worst) for case in test.worst()] == [(6, 1), (5, 3), (3, 1)]
    assert test.case(5).severity == pytest.approx(0.8) and test.case(5).predictions == [1, 1, 1, 0]


def test_directional_and_minimum_functionality_by_hand():
    model = Model(echo, outputs="probabilities", class_names=["no", "yes"])
    moves = [[0.8, 0.7], [0.8, 0.69], [0.2, 0.9]]
    assert outcomes("directional", moves, model, direction="up", target="yes") == [P, F, P]
    assert outcomes("dir", moves, model, direction="up", target=0) == [P, P, F]
    assert outcomes("dir", moves, model, direction="down", target="yes", tolerance=0.7) == [P, P, P]
    labelled = [{"data": 0.6, "label": label} for label in ("yes", "no", 1, 0, ["no", "yes"])]
    assert outcomes("unit", labelled, model) == [P, F, P, F, P]


def test_regression_by_hand():
    moves = [[100.0, 110.0], [100.0, 111.0], [-100.0, -111.0], [0.0, 0.01], [5.0, math.inf]]
    assert outcomes("inv", moves) == [P, F, F, F, E]
    assert outcomes("inv", moves, tolerance=10.5, absolute=True) == [P, F, F, P, E]
    assert outcomes("dir", moves, direction="up") == [P, P, F, P, E]
    assert outcomes("dir", moves, direction="down", tolerance=0) == [F, F, P, F, E]
    assert outcomes("mft", [{"data": 21.0, "label": 20}, {"data": 17.0, "label": 20}]) == [P, F]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 999), st.integers(1, 9), st.floats(0, 0.5))
def test_judges_agree_with_a_plain_loop(seed, batch_size, tolerance):
    rng = np.random.default_rng(seed)
    pool = (2 * rng.standard_normal((8, 3))).tolist()
    cases = [[pool[k] for k in rng.integers(8, size=rng.integers(2, 5))] for _ in range(20)]
    rules = {
        "inv": lambda a, b: a.argmax() != b.argmax() and abs(a - b)[a.argmax()] > tolerance,
        "dir": lambda a, b: b[2] - a[2] > tolerance,
    }
    for kind, fails in rules.items():
        found = [
            [fails(*special.softmax([case[0], other], axis=1)) for other in case if other != case[0]] for case in cases
        ]
        expected = [F if any(case) else P if case else NA for case in found]
        options = {"tolerance": tolerance} | ({"direction": "down", "target": 2} if kind == "dir" else {})
        assert outcomes(kind, cases, Model(echo, batch_size=batch_size), **options) == expected


@pytest.mark.parametrize(
    "form",
    [
        lambda p: [1 - p, p],
        lambda p: np.log([1 - p, p]),
        lambda p: np.array([3, 3 + special.logit(p)]),
        lambda p: {"yes": p, "no": 1 - p},
        lambda p: {"yes": p},
        lambda p: {"yes": p} if p > 0.5 else {"no": 1 - p},
        lambda p: [{"label": "yes", "score": p}, {"label": "no", "score": 1 - p}],
        lambda p: {"label": "yes" if p > 0.5 else "no", "score": max(p, 1 - p)},
        lambda p: "yes" if p > 0.5 else "no",
        lambda p: np.int64(p > 0.5),
        lambda p: p > 0.5,
    ],
)
def test_every_form_of_prediction(form):
    model = Model(lambda inputs: [form(p) for p in inputs], class_names=["no", "yes"], batch_size=2)
    assert outcomes("inv", [[0.9, 0.2], [0.9, 0.6], [0.1, 0.3]], model) == [F, P, P]
    assert outcomes("unit", [{"data": 0.9, "label": "yes"}, {"data": 0.2, "label": 1}], model) == [P, F]


def test_nan_and_inf_are_errors_and_a_masked_logit_is_not():
    rows = [[0.0, -math.inf], [math.nan, 0.0], [math.inf, 0.0], [-math.inf, -math.inf], None]
    assert outcomes("unit", [{"data": row, "label": 0} for row in rows]) == [P, E, E, E, E]
    assert outcomes("unit", [{"data": None, "label": "yes"}]) == [E]
    assert outcomes("unit", [{"data": label, "label": "a"} for label in ("a", None, math.nan, "b")]) == [P, E, E, F]


def test_each_distinct_input_is_predicted_once_in_batches():
    batches = []

    def predict(inputs):
        batches.append([row.tolist() for row in inputs])
        inputs[0] += 100  # which must not reach the suite
        return ["x"] * len(inputs)

    suite = generated("""
        @mark.inv
        @parametrize("k", [1, 2])
        def test_x(k): return [[Example(File(np.array([n]))), Example(File(np.array([n + k])))] for n in range(3)]
    """)
    for _ in range(2):
        behavior.run(suite, Model(predict, batch_size=3))
    assert batches == [[[0], [1], [2]], [[3], [4]]] * 2


def test_an_input_that_breaks_the_model_spoils_no_other():
    suite = suite_of("inv", [[0, 1], [1, 2], [2, 2.1]])
    for size in (1, 2, 9):
        test = only(behavior.run(suite, Model(lambda inputs: [9 / x for x in inputs], batch_size=size)))
        assert test.outcomes == [E, F, P] and "ZeroDivisionError" in test.case(0).error


def test_what_a_registered_judge_may_return():
    verdicts = [True, np.True_, 0.5, False, -2.5, np.zeros(1), None, "yes", [True], math.nan, np.ones(2)]
    suite = suite_of("unit", [{"data": number} for number in range(len(verdicts) + 1)])
    test = only(behavior.run(suite, judges={"unit": lambda case: verdicts[case.pop("data")]}))
    assert test.outcomes == [P, P, P, F, F, F, NA, E, E, E, E, E]
    assert test.worst(2)[1].severity == 2.5 and "IndexError" in test.case(11).error
    assert suite.tests[0].cases[0] == {"data": 0}
    calls = count()
    results = behavior.run(suite_of("invariance", [["a", "a"]]), judges={"invariance": lambda case: next(calls)})
    assert (only(results).status, results.status, next(calls)) == (NA, E, 0)


@pytest.mark.parametrize(
    ("allowed", "status"), [({}, F), ({"max_failure_rate": 0.3}, P), ({"max_failure_rate": 0.29}, F)]
)
def test_the_maximum_failure_rate(allowed, status):
    suite = suite_of("unit", [{"data": "ab"[n < 3], "label": "a"} for n in range(10)], **allowed)
    assert behavior.run(suite, echo).status == status


@pytest.mark.parametrize(
    ("test_type", "case", "message"),
    [
        ("strange", ["a", "b"], "has no judge"),
        ("unit", {"data": "a"}, "case 0 has no label"),
        ("inv", ["a"], "case 0 has one example"),
        ("dir", ["a", "b"], "no direction"),
    ],
)
def test_a_test_that_cannot_be_judged_is_refused_before_the_model_runs(test_type, case, message):
    with pytest.raises(InputError, match=f"t.py::t.* {message}"):
        outcomes(test_type, [case], lambda inputs: pytest.fail("the model ran"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda inputs: "ab", "returned 'ab'"),
        (lambda inputs: (inputs, inputs), "Return a list or an array"),
        (lambda inputs: [1], "returned 1 predictions"),
        (lambda inputs: [0.2, 0.7], "a probability or a regression's value"),
        (lambda inputs: [2.0, 7.0], "read as a regression's values"),
        (lambda inputs: [[1, 2], [3]], "differ in form"),
        (lambda inputs: np.ones((2, 3, 3)), r"\(3, 3\) numbers per input"),
        (lambda inputs: np.eye(2), r"label 'yes' is none of the model's classes \(0, 1\)"),
        (lambda inputs: inputs.lower(), "fails on all of its first inputs"),
        (Model(lambda inputs: 2 * np.eye(2), outputs="probabilities"), "outside 0 to 1"),
        (Model(lambda inputs: np.eye(2), class_names=["yes"]), "1 names"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        outcomes("unit", [{"data": text, "label": "yes"} for text in "ab"], model)


PLANTED = """
TEXTS = fill_template("{name} in {city} thinks it is {word}", {"word": ["good", "bad"]}, samples=300)
PICTURES = [np.pad(np.full((4, 4), np.random.choice([0.2, 0.8])), 2) for _ in range(5)]

def lit(picture, place):
    picture[place] = 1
    return picture

@mark.inv(capability="text")
@parametrize("words", ["name", "city"])
def test_swap(words): return perturb(TEXTS, text.swap, words)
@mark.inv(capability="text")
def test_full_stop(): return perturb(TEXTS, text.add_punctuation)
@mark.dir(capability="text", direction="up", target=1)
def test_praise(): return perturb(TEXTS, lambda one: one + ", so good")

@mark.inv(capability="image")
@parametrize("where", ["corner", "edge"])
def test_pixel(where): return perturb(PICTURES, lit, (0, 0) if where == "corner" else (0, 4))
@mark.inv(capability="image")
@parametrize("change", [image.flip, image.brightness, image.rotate])
def test_change(change): return perturb([lit(picture.copy(), (4, 0)) for picture in PICTURES], change)
"""


@pytest.mark.parametrize(
    ("capability", "sound", "flaw", "aimed_at_it"),
    [
        ("text", lambda x: "good" in x, lambda x: "Jamal" in x, "test_a.py::test_swap[name]"),
        ("image", lambda x: x[3:5, 3:5].mean() > 0.5, lambda x: x[0, 0] > 0.5, "test_a.py::test_pixel[corner]"),
    ],
)
def test_a_planted_flaw_fails_exactly_the_test_aimed_at_it(capability, sound, flaw, aimed_at_it):
    suite = generated(PLANTED).select(capabilities=capability)
    twin = behavior.run(suite, lambda inputs: [[0.0, 4.0 * sound(x) - 2] for x in inputs])
    flawed = behavior.run(suite, lambda inputs: [[0.0, -9.0 if flaw(x) else 4.0 * sound(x) - 2] for x in inputs])
    assert {test.status for test in twin.tests.values()} == {P}
    assert [test.id for test in flawed.tests.values() if test.status != P] == [aimed_at_it]
