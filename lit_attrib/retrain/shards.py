"""Dealing a bank's fits to processes that do not talk to each other."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from lit_attrib.exceptions import InputError
from lit_attrib.storage.bank import Fit

Task = Sequence[Fit]


class Shard(NamedTuple):
    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, shard: Any) -> "Shard":
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", "0/1" if shard is None else str(shard))
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"shard must be 'i/n', with i from 0 to n - 1, such as '0/4'; not {shard!r}.")
        return cls(int(match[1]), int(match[2]))

    def tasks(self, fits: Sequence[Fit], agreed: int, stack: int) -> list[Task]:
        """This shard's stacks. They are cut from the whole plan, because dropout in a stack depends on its members.

        Who owns a fit follows from the size that the bank has `agreed` on, so a shard that cannot stack leaves no gap.

        >>> Shard(1, 2).tasks(range(7), agreed=2, stack=2)
        [range(2, 4), range(6, 7)]
        """
        if self.total == 1:
            return _cut(fits, stack)
        return [task for own in _cut(fits, agreed)[self.number :: self.total] for task in _cut(own, stack)]


def _cut(fits: Sequence[Fit], size: int) -> list[Task]:
    return [fits[start : start + size] for start in range(0, len(fits), size)]
