"""Changes to a text. One that does not apply returns the text as it is."""

import random
import re
import unicodedata
from collections.abc import Iterable, Mapping

from lit_attrib.behavior.templates import LEXICONS, distinct
from lit_attrib.exceptions import InputError
from lit_attrib.options import one_of, whole_number

__all__ = ["add_punctuation", "change_case", "contract", "expand", "strip_punctuation", "swap", "typo"]

_CASES = {"upper": str.upper, "lower": str.lower, "title": lambda text: re.sub(r"\S+", _capitalised, text)}
_APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
# Left out: those with two meanings, such as "I'd", and "I have", which cannot always be contracted.
_CONTRACTIONS = {
    **{f"{verb} not": f"{verb}n't" for verb in ["is", "are", "was", "were", "do", "does", "did", "has", "have", "had"]},
    **{f"{verb} not": f"{verb}n't" for verb in ["could", "should", "would", "must"]},
    **{f"{who} will": f"{who}'ll" for who in ["i", "you", "he", "she", "it", "we", "they"]},
    **{f"{who} are": f"{who}'re" for who in ["you", "we", "they"]},
    **{f"{who} is": f"{who}'s" for who in ["he", "she", "it", "that", "there", "what"]},
    **{"i am": "i'm", "will not": "won't", "cannot": "can't"},
}
_EXPANSIONS = {short: long for long, short in _CONTRACTIONS.items()}


def typo(text: str, count: int = 1) -> str:
    """Swap `count` pairs of neighbouring, different letters, chosen at random. No letter moves twice."""
    letters = list(text)
    places = [k for k in range(len(text) - 1) if text[k : k + 2].isalpha() and text[k] != text[k + 1]]
    for _ in range(whole_number("count", count, least=1)):
        if places:
            place = random.choice(places)
            letters[place : place + 2] = text[place + 1], text[place]
            places = [other for other in places if abs(other - place) > 1]
    return "".join(letters)


def change_case(text: str, to: str = "upper") -> str:
    one_of("to", to, _CASES)
    return _CASES[to](text)


def strip_punctuation(text: str) -> str:
    """Remove it from the end.

    Examples:
        >>> strip_punctuation("Well, it's good?!")
        "Well, it's good"
    """
    return text.rstrip("".join(c for c in set(text) if _ends_a_sentence(c) or c.isspace())) or text


def add_punctuation(text: str, ending: str = ".") -> str:
    """End a text that has none."""
    return text if not text.strip() or _ends_a_sentence(text.rstrip()[-1]) else text.rstrip() + ending


def contract(text: str) -> str:
    """Use English contractions wherever they are safe.

    Examples:
        >>> contract("It is not bad, and I do not mind what it is.")
        "It's not bad, and I don't mind what it is."
    """
    # Only a negation can be contracted at the end of a clause.
    return _replaced(text, _CONTRACTIONS, r"(?:(?<=not)|(?= \w))")


def expand(text: str) -> str:
    """Write English contractions out.

    Examples:
        >>> expand("I can't say it's been dull, but it's long.")
        "I cannot say it's been dull, but it is long."
    """
    # Before these words, 's stands for "has".
    return _replaced(text, _EXPANSIONS, r"(?!(?<=s) (?:been|got|had)\b)")


def swap(text: str, words: str | Iterable[str] = "name") -> str:
    """Replace one of `words` that occurs in the text, wherever it does, by another that does not, both at random.

    `words` is a list, or one of the built-in "name", "city", "country" and "nationality". Case must match.
    """
    if isinstance(words, str) and words not in LEXICONS:
        raise InputError(f"There is no lexicon {words!r}. Give a list, or one of {', '.join(LEXICONS)}.")
    known = LEXICONS[words] if isinstance(words, str) else distinct("swap", words)
    pattern = re.compile(_any_of(known))
    present = list(dict.fromkeys(pattern.findall(text)))
    absent = [word for word in known if word not in present]
    if not present or not absent:
        return text
    old, new = random.choice(present), random.choice(absent)
    return pattern.sub(lambda match: new if match[0] == old else match[0], text)


def _replaced(text: str, table: Mapping[str, str], followed_by: str) -> str:
    def replacement(match: re.Match[str]) -> str:
        new = table.get(match[0].lower().replace(_APOSTROPHE, "'"), match[0])
        return new.upper() if match[0].isupper() else match[0][0] + new[1:]

    pattern = _any_of(table).replace("'", f"['{_APOSTROPHE}]") + followed_by
    return re.sub(pattern, replacement, text, flags=re.IGNORECASE)


def _any_of(words: Iterable[str]) -> str:
    """As whole words, the longest first, so that "New York" wins over "York"."""
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})(?!\w)"


def _ends_a_sentence(character: str) -> bool:
    return unicodedata.category(character) == "Po" and character not in "\"'%#&*/@\\"


def _capitalised(word: re.Match[str]) -> str:
    return word[0].capitalize()
