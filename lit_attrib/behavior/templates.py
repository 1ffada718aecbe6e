"""Texts from templates such as "{name} is {a:job}", and the built-in words for them."""

import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from string import Formatter
from typing import Any

from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number

_WORDS = {
    "name": """Aisha Alice Amir Ana Andrew Carlos Chen Chloe Daniel David Deepa Diego Elena Emily Emma Fatima Hannah
        Hassan Hiroshi Ibrahim Imani Ingrid Ivan Jamal James Jessica John Jose Kenji Kofi Laura Leila Luca Maria Mary
        Mateo Mei Michael Mohammed Naomi Ngozi Olga Omar Peter Priya Rahul Sarah Sofia Thomas Yuki""",
    "city": """Accra Amsterdam Athens Baghdad Bangkok Beijing Berlin Bogota Boston Cairo Chicago Delhi Dublin Istanbul
        Jakarta Karachi Lagos Lima Lisbon London Madrid Manila Montreal Moscow Mumbai Nairobi Oslo Paris Rome Seoul
        Singapore Tehran Tokyo Toronto Vienna Warsaw""",
    "country": """Argentina Australia Brazil Canada China Colombia Egypt Ethiopia France Germany Greece India Indonesia
        Iran Iraq Ireland Israel Italy Japan Kenya Mexico Morocco Nigeria Norway Pakistan Peru Poland Russia Spain
        Sweden Syria Thailand Ukraine Vietnam""",
    "nationality": """American Argentinian Australian Brazilian British Canadian Chinese Colombian Egyptian Ethiopian
        French German Greek Indian Indonesian Iranian Iraqi Irish Israeli Italian Japanese Kenyan Korean Mexican
        Moroccan Nigerian Norwegian Pakistani Peruvian Russian Spanish Swedish Syrian Thai Ukrainian Vietnamese""",
}
LEXICONS = {name: words.split() for name, words in _WORDS.items()}

Lexicon = Mapping[str, Iterable[Any]]
_MOST_TEXTS = 1_000_000
# By sound, as far as spelling shows it: an hour, an uninspired film, an 8; a user, a European, a one-off.
_TAKES_AN = re.compile(
    r"hour|honest|hono|heir|8|1[18]\b|un(?!i[cfloqstv]|anim)|(?!eu|ew|onc?e\b|uk|u[^aeiou][aeiou])[aeiou]"
)


def fill_template(template: str, lexicon: Lexicon | None = None, *, samples: int | None = None) -> list[str]:
    """Every text that the template gives, or at most `samples` of them, drawn without replacement.

    `{slot}` is filled from `lexicon` or from the built-in `name`, `city`, `country` and `nationality`. `{a:slot}` adds
    a or an, and `{slot1}` and `{slot2}` are different words of one list.

    Examples:
        >>> fill_template("{a:pet1} met {a:pet2}", {"pet": ["owl", "cat"]})
        ['an owl met a cat', 'a cat met an owl']
    """
    form = _Template(template, lexicon)
    wanted = form.count if samples is None else min(whole_number("samples", samples, least=1), form.count)
    if wanted > _MOST_TEXTS:
        raise InputError(f"{template!r} would give {wanted:,} texts, over the limit of {_MOST_TEXTS:,}. Set samples=.")
    texts: dict[str, None] = {}
    for number in range(form.count) if samples is None else _shuffled(form.count):
        texts[form.text(form.words(number))] = None
        if len(texts) == wanted:
            break
    return list(texts)


def build_inv_pair_from_template(template: str, field: str, lexicon: Lexicon | None = None) -> tuple[str, str]:
    """Two texts whose slots are filled alike at random, except for `field`."""
    form = _Template(template, lexicon)
    if field not in form.lists:
        raise InputError(f"{template!r} has no slot {field!r}. It has: {', '.join(form.lists)}.")
    words = form.words(random.randrange(form.count))
    if not (others := form.unused(field, words)):
        raise InputError(f"The slot {field!r} has no other word to change to. Give it more.")
    return form.text(words), form.text(words | {field: random.choice(others)})


def distinct(name: str, words: Iterable[Any]) -> list[str]:
    """Each word once, in an order that is the same in every process."""
    if isinstance(words, str) or not isinstance(words, Iterable):
        raise InputError(f"The words for {name!r} must be a list, not {words!r:.60}.")
    listed = list(dict.fromkeys(map(str, words)))
    return sorted(listed) if isinstance(words, set | frozenset) else listed


class _Template:
    def __init__(self, template: str, lexicon: Lexicon | None) -> None:
        known: dict[str, Any] = {**LEXICONS, **(lexicon or {})}
        try:
            parsed = list(Formatter().parse(template))
        except ValueError as error:
            raise InputError(f"{template!r} is no template ({error}). Write a brace itself as {{{{ or }}}}.") from None
        # The text before each slot, its article if it has one, and its name.
        self._parts = [(text, *((name, spec) if spec else (None, name))) for text, name, spec, _ in parsed]
        self.lists: dict[str, str] = {}
        for _, article, slot in self._parts:
            if slot is not None:
                self.lists[slot] = slot if slot in known else slot.rstrip("0123456789")
                if article not in (None, "a", "A") or self.lists[slot] not in known:
                    shown = f"{article}:{slot}" if article else slot
                    raise InputError(f"There are no words for {{{shown}}}. Add them to lexicon: {', '.join(known)}.")
        self._words = {name: distinct(name, known[name]) for name in set(self.lists.values())}
        names = list(self.lists.values())
        self._choices = [max(0, len(self._words[name]) - names[:place].count(name)) for place, name in enumerate(names)]
        self.count = math.prod(self._choices)
        if not self.count:
            raise InputError(f"{names[self._choices.index(0)]!r} has too few words to fill {template!r}. Give it more.")

    def words(self, number: int) -> dict[str, str]:
        """The filling with this number, the last slot changing fastest."""
        words: dict[str, str] = {}
        for place, slot in enumerate(self.lists):
            choice, number = divmod(number, math.prod(self._choices[place + 1 :]))
            words[slot] = self.unused(slot, words)[choice]
        return words

    def unused(self, slot: str, words: Mapping[str, str]) -> list[str]:
        name = self.lists[slot]
        taken = {word for other, word in words.items() if self.lists[other] == name}
        return [word for word in self._words[name] if word not in taken] if taken else self._words[name]

    def text(self, words: Mapping[str, str]) -> str:
        return "".join(text + (_with(article, words[slot]) if slot else "") for text, article, slot in self._parts)


def _with(article: str | None, word: str) -> str:
    return f"{article}{'n' if _TAKES_AN.match(word.lower()) else ''} {word}" if article else word


def _shuffled(count: int) -> Iterator[int]:
    """Fisher-Yates that stores only what it has moved, since `count` may be astronomical."""
    moved: dict[int, int] = {}
    for place in range(count):
        pick = random.randrange(place, count)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(place, place)
