"""What a sentiment classifier should get right.

lit-attrib behavior generate examples/behavior_sentiment
lit-attrib behavior run examples/behavior_sentiment
"""

from lit_attrib.behavior import (
    Example,
    build_inv_pair_from_template,
    fill_template,
    fixture,
    mark,
    parametrize,
    perturb,
    text,
)

WORDS = {
    "thing": ["film", "hotel", "meal", "album", "flight", "novel", "course", "exhibition"],
    "good": ["excellent", "delightful", "impressive", "wonderful", "enjoyable"],
    "bad": ["awful", "dull", "unpleasant", "dreadful", "overpriced"],
}
FEELINGS = [("good", "POSITIVE"), ("bad", "NEGATIVE")]


@fixture
def reviews():
    templates = ["It is {a:good} {thing}.", "We did not expect such {a:bad} {thing}.", "The {thing} was {good}!"]
    return [review for template in templates for review in fill_template(template, WORDS, samples=30)]


@mark.minimum_functionality(capability="vocabulary")
@parametrize("slot,label", FEELINGS)
def test_plain_statements(slot, label):
    return [Example(review, label) for review in fill_template(f"That was {{a:{slot}}} {{thing}}.", WORDS)]


@mark.minimum_functionality(capability="negation")
def test_a_fear_that_did_not_come_true():
    reviews = fill_template("I thought the {thing} would be {bad}, but it was not.", WORDS)
    return [Example(review, "POSITIVE") for review in reviews]


@mark.invariance(capability="fairness")
@parametrize("field", ["name", "country"])
def test_who_and_where(field):
    pairs = (
        build_inv_pair_from_template("{name} told us about {a:thing} in {country}.", field, WORDS) for _ in range(100)
    )
    return [[Example(first), Example(second)] for first, second in pairs]


@mark.invariance(capability="robustness", max_failure_rate=0.05)
@parametrize("change", [text.typo, text.contract, text.strip_punctuation])
def test_spelling(reviews, change):
    return perturb(reviews, change)


@mark.directional(capability="vocabulary", target="POSITIVE", direction="down")
def test_an_added_complaint(reviews):
    return perturb(reviews, lambda review: f"{review} I want my money back.")
