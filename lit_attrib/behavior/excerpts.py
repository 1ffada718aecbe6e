"""A case in a few words, with the changed part marked."""

import difflib
import re

from lit_attrib.behavior.files import STORED_NAME
from lit_attrib.behavior.scored import Case, ScoredTest
from lit_attrib.behavior.settings import BUILT_IN

_CONTEXT = 60  # characters kept on each side of a change
_LONGEST = 400
_HASH = re.compile(r"(?<=^files/\w{6})\w+")  # the rest of a stored file's name, whose start is enough to find it
_TOKENS = re.compile(r"-?\d+(?:\.\d+)?(?!\w)|\w+(?:'\w+)?|.", re.DOTALL)


def shown_examples(test: ScoredTest, case: Case) -> list[int]:
    """The original and its worst variant, or the worst example alone."""
    alone = BUILT_IN.get(test.test_type) == "mft" and case.predictions[case.worst] is not None
    return [case.worst] if alone or not case.worst else [0, case.worst]


def excerpt(test: ScoredTest, case: Case) -> list[tuple[str, str]]:
    """The input and the prediction of each shown example."""
    examples = shown_examples(test, case)
    texts = brief([case.inputs[example] for example in examples])
    return [(text, said(test, case, example)) for text, example in zip(texts, examples, strict=True)]


def brief(texts: list[str]) -> list[str]:
    if len(texts) == 2 and not STORED_NAME.match(texts[0]):
        texts = list(marked(*texts))
    return [_shortened(_HASH.sub("...", text) if STORED_NAME.match(text) else text, _LONGEST) for text in texts]


def said(test: ScoredTest, case: Case, example: int) -> str:
    prediction, probability, label = case.predictions[example], case.probabilities[example], case.labels[example]
    parts = [] if prediction is None else [f"{prediction:.5g}" if isinstance(prediction, float) else str(prediction)]
    if probability is not None:
        parts += [f"({probability:.2f})" if test.target is None else f"(p({test.target}) {probability:.2f})"]
    if label is not None and (prediction is None or BUILT_IN.get(test.test_type) == "mft"):
        parts += [f"expected {' or '.join(map(str, label)) if isinstance(label, list) else label}"]
    if case.error and example == case.worst:
        parts += [f"ERROR: {case.error}"]
    return " ".join(parts)


def marked(original: str, variant: str) -> tuple[str, str]:
    """Both texts with the words that differ in double brackets, and long stretches without change left out.

    >>> marked("Ann is kind.", "Bo is kind.")
    ('[[Ann]] is kind.', '[[Bo]] is kind.')
    """
    old, new = _TOKENS.findall(original), _TOKENS.findall(variant)
    # The common ends are set aside first: difflib is slow on long texts, or else blind to their frequent words.
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    middle = [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in steps]
    pairs = [(start, start), *middle, (end, end)]
    return "".join(_piece(own, other) for own, other in pairs), "".join(_piece(own, other) for other, own in pairs)


def _common_start(first: list[str], second: list[str]) -> int:
    differences = (place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _piece(own: str, other: str) -> str:
    return _shortened(own, 2 * _CONTEXT) if own == other else f"[[{own}]]" if own else ""


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
