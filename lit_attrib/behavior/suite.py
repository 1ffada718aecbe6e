"""A frozen suite, read and checked."""

import copy
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from lit_attrib.behavior.checks import check_case, check_header
from lit_attrib.behavior.files import KEY, json_files, read_modules
from lit_attrib.behavior.inputs import Inputs
from lit_attrib.behavior.locations import frozen_folder
from lit_attrib.behavior.settings import Settings
from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike, as_path

Names = str | Iterable[str]


@dataclass(frozen=True, eq=False)
class FrozenTest:
    id: str
    test_type: str
    settings: Settings
    cases: list[Any] = field(repr=False)  # as in the JSON
    examples: list[dict[str, Any]] = field(repr=False)  # those of all cases, in one row
    inputs: np.ndarray = field(repr=False)  # the number of each example's input
    starts: np.ndarray = field(repr=False)  # where each case's examples start, and where the last one's end

    def span(self, case: int) -> slice:
        return slice(*self.starts[case : case + 2])


class Suite:
    """The frozen tests in a folder, or in one JSON file. Every case and every file is checked at once."""

    def __init__(self, path: PathLike) -> None:
        path = as_path(path)
        self.folder = path.parent if path.is_file() else path
        self.inputs = Inputs(self.folder)
        modules = read_modules([path] if path.is_file() else json_files(path))
        tests = (self._read(file, number, test) for file, tests in modules for number, test in enumerate(tests))
        self.tests = self._all = list(tests)
        if not self.tests:
            raise InputError(f"There are no frozen tests in {path}. Check the path, or generate them first.")
        if repeated := [name for name, count in Counter(test.id for test in self.tests).items() if count > 1]:
            raise InputError(f"Two tests in {path} have the id {repeated[0]}. Rename one.")
        self._hash = ""

    @classmethod
    def of(cls, source: "Suite | PathLike") -> "Suite":
        """Also takes the folder of the test modules, for the suite that was generated from them."""
        return source if isinstance(source, Suite) else cls(frozen_folder(as_path(source)))

    def select(self, *, ids: Names = (), types: Names = (), capabilities: Names = ()) -> Self:
        """The tests that match one of each kind given. An id may be a module, a bare name or a pattern with *."""
        chosen, names_of = copy.copy(self), {test: _names(test) for test in self.tests}
        for kind, wanted in [("id", ids), ("type", types), ("capability", capabilities)]:
            matching: set[FrozenTest] = set()
            for name in [wanted] if isinstance(wanted, str) else wanted:
                pattern = re.compile(re.escape(name).replace(r"\*", ".*"))
                if not (found := {test for test in self.tests if any(map(pattern.fullmatch, names_of[test][kind]))}):
                    known = list(dict.fromkeys(names[kind][0] for names in names_of.values()))
                    raise InputError(f"No test has the {kind} {name!r}. There are: {', '.join(known[:30])}.")
                matching |= found
            chosen.tests = [test for test in chosen.tests if test in matching or not matching]
        if not chosen.tests:
            raise InputError("No test matches all of the selection. Leave part of it out.")
        return chosen

    @property
    def hash(self) -> str:
        """Of all that decides a case's outcome, in the whole suite. Layout, order and selection do not count."""
        if not self._hash:
            digest = hashlib.sha256()
            for test in sorted(self._all, key=lambda test: test.id):
                settings = asdict(test.settings) | {"capability": None, "max_failure_rate": None}
                digest.update(_canonical([test.id, test.test_type, settings, test.cases]))
            self._hash = digest.hexdigest()
        return self._hash

    def _read(self, file: Path, place: int, test: Any) -> FrozenTest:
        examples: list[dict[str, Any]] = []
        inputs, starts, where = [], [0], ""
        try:
            settings, columns = check_header(test), test.get("columns")
            for case in test["examples"]:
                where = ", case {}"
                for example in check_case(case):
                    if columns and isinstance(data := example["data"], dict) and KEY not in data:
                        example["data"] = {key: data[key] for key in columns if key in data} | data
                    inputs.append(self.inputs.add(example["data"]))
                    if len(example) > 1:
                        self.inputs.check([example.get("label"), example.get("metadata")])
                    examples.append(example)
                starts.append(len(examples))
        except InputError as error:
            name = (isinstance(test, dict) and test.get("name")) or f"test {place}"
            raise InputError(f"{file}, {name}{where.format(len(starts) - 1)}: {error}.") from None
        test_id = f"{file.relative_to(self.folder).with_suffix('.py').as_posix()}::{test['name']}"
        kind, cases = test["test_type"], test["examples"]
        return FrozenTest(test_id, kind, settings, cases, examples, np.array(inputs), np.array(starts))


def _canonical(content: Any) -> bytes:
    """With sorted keys, and with 1 for 1.0, as tools such as jq rewrite it."""
    whole = json.loads(json.dumps(content), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    return json.dumps(whole, sort_keys=True).encode()


def _names(test: FrozenTest) -> dict[str, list[str]]:
    module, _, name = test.id.partition("::")
    function = name.partition("[")[0]
    ids = [test.id, module, name, function, f"{module}::{function}"]
    return {"id": ids, "type": [test.test_type], "capability": [test.settings.capability]}
