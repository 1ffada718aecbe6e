"""Matching a dataset's classes to those that a pretrained model knows."""

from collections.abc import Mapping, Sequence
from typing import Any

from lit_attrib.exceptions import InputError
from lit_attrib.options import folded


def match_classes(
    classes: Sequence[str], labels: Sequence[str], class_map: Mapping[Any, Any]
) -> list[list[int]] | None:
    """For each of the data's `classes`, its numbers among the model's `labels`; None if not one matches.

    >>> match_classes(["Tabby_cat", "dog"], ["pug", "tabby, tabby cat", "collie"], {"dog": ["pug", 2]})
    [[1], [0, 2]]
    """
    mapped = {_plain(name): targets for name, targets in class_map.items()}
    if unknown := set(mapped) - set(map(_plain, classes)):
        raise InputError(f"class_map names {sorted(unknown)}, but the data's classes are {list(classes)[:20]}.")
    groups = [
        _mapped(mapped[_plain(name)], labels) if _plain(name) in mapped else _named(name, labels) for name in classes
    ]
    if not any(groups):
        return None
    if unmatched := [name for name, group in zip(classes, groups, strict=True) if not group]:
        raise InputError(
            f"The model knows some of the data's classes, but not {unmatched[:20]}. Name their counterparts in "
            "model.class_map, or set model.new_head=true."
        )
    numbers = [number for group in groups for number in group]
    if twice := sorted({labels[number] for number in numbers if numbers.count(number) > 1}):
        raise InputError(f"Several of the data's classes match {twice}. Give each its own in model.class_map.")
    return groups


def _mapped(targets: Any, labels: Sequence[str]) -> list[int]:
    numbers = []
    for target in targets if isinstance(targets, list) else [targets]:
        found = [target] if isinstance(target, int) and 0 <= target < len(labels) else _named(target, labels)
        if not found:
            raise InputError(
                f"The model has no class {target!r}. Its {len(labels)} classes begin with {list(labels[:5])}."
            )
        numbers += found
    return numbers


def _named(name: str, labels: Sequence[str]) -> list[int]:
    """By the whole label if possible, else by one of its synonyms, as in "tabby, tabby cat"."""
    wanted = _plain(name)
    found = [number for number, label in enumerate(labels) if _plain(label) == wanted]
    found = found or [number for number, label in enumerate(labels) if wanted in map(_plain, label.split(","))]
    if len(found) > 1:
        raise InputError(f"{name!r} may be any of the model's classes {found}. Give its number in model.class_map.")
    return found


def _plain(name: Any) -> str:
    return folded(str(name).replace("_", " ").replace("-", " "))
