"""Built-in words for templates and swaps."""

from collections.abc import Iterable
from typing import Any

from lit_attrib.exceptions import InputError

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
BUILT_IN = {name: words.split() for name, words in _WORDS.items()}

# Left out: those with two meanings, such as "I'd", and "I have", which cannot always be contracted.
CONTRACTIONS = {
    **{f"{verb} not": f"{verb}n't" for verb in ["is", "are", "was", "were", "do", "does", "did", "has", "have", "had"]},
    **{f"{verb} not": f"{verb}n't" for verb in ["could", "should", "would", "must"]},
    **{f"{who} will": f"{who}'ll" for who in ["i", "you", "he", "she", "it", "we", "they"]},
    **{f"{who} are": f"{who}'re" for who in ["you", "we", "they"]},
    **{f"{who} is": f"{who}'s" for who in ["he", "she", "it", "that", "there", "what"]},
    **{"i am": "i'm", "will not": "won't", "cannot": "can't"},
}


def distinct(name: str, words: Iterable[Any]) -> list[str]:
    """Each word once, in an order that is the same in every process."""
    if isinstance(words, str) or not isinstance(words, Iterable):
        raise InputError(f"The words for {name!r} must be a list, not {words!r:.60}.")
    listed = list(dict.fromkeys(map(str, words)))
    return sorted(listed) if isinstance(words, set | frozenset) else listed
