"""A frozen suite: where it is kept, what its tests must look like, and its distinct inputs."""

import copy
import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from lit_attrib.behavior.files import KEY, FileReader, json_files, read_modules, visible_files
from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike, as_path

# The types that have a built-in judge, under the names that model_test and CheckList use for them too.
BUILT_IN = {
    **dict.fromkeys(["minimum_functionality", "mft", "unit"], "mft"),
    **dict.fromkeys(["invariance", "inv"], "inv"),
    **dict.fromkeys(["directional", "dir"], "dir"),
}

Names = str | Iterable[str]

_EXAMPLE_KEYS = {"data", "label", "metadata"}
_TEST_KEYS = ("name", "test_type", "columns", "examples")

CONF, SHARED_FIXTURES = "model_conf.py", "model_fixtures.py"
# The layout is model_test's, so that its files are found too.
USER_CACHE_DIR = Path(".model_test_cache/data")
_CASES = Path(".model_test_cache/cases")


@dataclass(frozen=True)
class Settings:
    """What a mark can say about a test."""

    capability: str = "general"
    max_failure_rate: float = 0.0
    tolerance: float = 0.1  # of a probability; of a regression's value, as a share of it unless `absolute`
    absolute: bool = False
    direction: str | None = None  # the way that a directional test allows
    target: Any = None  # the class whose probability it watches

    def __post_init__(self) -> None:
        rules = {
            "capability": (isinstance(self.capability, str) and self.capability, "a name"),
            "max_failure_rate": (_is_within(self.max_failure_rate, 1), "a number from 0 to 1"),
            "tolerance": (_is_within(self.tolerance, math.inf), "a number of at least 0"),
            "absolute": (isinstance(self.absolute, bool), "true or false"),
            "direction": (self.direction in (None, "up", "down"), "'up' or 'down'"),
            "target": (isinstance(self.target, str | int | float | None), "a class's name or number"),
        }
        for name, (sound, wanted) in rules.items():
            if not sound:
                raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in names]:
            raise InputError(f"there is no option {unknown[0]!r}; there are: {', '.join(names)}")
        return cls(**options)


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= most and value < math.inf


class Inputs:
    """Numbers each distinct input, so that a model need see it only once."""

    def __init__(self, folder: Path) -> None:
        self._files = FileReader(folder)
        self._numbers: dict[Hashable, int] = {}
        self._frozen: list[Any] = []

    def __len__(self) -> int:
        return len(self._frozen)

    def __getitem__(self, number: int) -> Any:
        return self.thaw(self._frozen[number])

    def add(self, data: Any) -> int:
        number = self._numbers.setdefault(self.check(data), len(self._frozen))
        if number == len(self._frozen):
            self._frozen.append(data)
        return number

    def check(self, value: Any) -> Hashable:
        """Verify the files in a JSON value. The result is equal for values that a model could not tell apart."""
        if isinstance(value, str):
            return value
        if isinstance(value, dict):
            if KEY in value:
                return self._files.check(value)
            return frozenset((key, self.check(item)) for key, item in value.items())
        if isinstance(value, list):
            return list, *map(self.check, value)
        return isinstance(value, bool), value

    def thaw(self, value: Any) -> Any:
        """A copy of a JSON value with its files opened, which the receiver is free to change."""
        if isinstance(value, dict):
            return self._files.open(value) if KEY in value else {key: self.thaw(item) for key, item in value.items()}
        return [self.thaw(item) for item in value] if isinstance(value, list) else value

    def as_text(self, number: int) -> str:
        data = self._frozen[number]
        if isinstance(data, dict) and KEY not in data:
            return ", ".join(f"{key}={_text(item, quoted=True)}" for key, item in data.items())
        return _text(data, quoted=False)


def _text(value: Any, *, quoted: bool) -> str:
    if isinstance(value, dict) and KEY in value:
        return f"{value[KEY]}[{value['row']}]" if "row" in value else value[KEY]
    if isinstance(value, float):
        return f"{value:.15g}"  # 90 * 1.1 reads better as 99
    return value if isinstance(value, str) and not quoted else json.dumps(value, ensure_ascii=False, sort_keys=True)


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
        return source if isinstance(source, Suite) else cls(_frozen_folder(as_path(source)))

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


def check_header(test: Any) -> Settings:
    """Check all of a test but its cases, whether it was generated or edited by hand."""
    if not isinstance(test, dict) or not all(isinstance(test.get(key), str) for key in ("name", "test_type")):
        raise InputError("a test is an object with a name, a test_type and examples")
    settings = Settings.of({key: value for key, value in test.items() if key not in _TEST_KEYS})
    if not isinstance(test.get("examples"), list) or not test["examples"]:
        raise InputError("it has no cases; give it a list of at least one, or remove it")
    columns = test.get("columns", [])
    if not isinstance(columns, list) or not all(isinstance(column, str) for column in columns):
        raise InputError("columns must be a list of names")
    return settings


def check_case(case: Any) -> list[dict[str, Any]]:
    """The examples of a case, which is one example or a list of them."""
    examples = case if isinstance(case, list) and case else [case]
    for example in examples:
        if not isinstance(example, dict):
            raise InputError(f"a case is an Example or a list of them, not {example!r:.60}; write Example(data=...)")
        if "data" not in example or not example.keys() <= _EXAMPLE_KEYS:
            raise InputError(f"an example has the key data, and may have label and metadata, unlike {list(example)}")
    return examples


def default_folder(directory: Path) -> Path:
    """The same however `directory` is spelled, and inside the cache even if `directory` is above this one."""
    directory, here = directory.resolve(), Path.cwd()
    steps = Path(os.path.relpath(directory, here)).parts if directory.drive == here.drive else directory.parts[1:]
    return _CASES.joinpath(*("__" if step == ".." else step for step in steps))


def _frozen_folder(path: Path) -> Path:
    """The suite that was generated from the tests in `path`, or else `path` itself."""
    if json_files(default_folder(path)):
        return default_folder(path)
    sources = visible_files(path, "test*.py")
    if sources and not any(file.with_suffix(".json").exists() for file in sources):
        raise InputError(
            f"The tests in {path} have no frozen suite in {default_folder(path).absolute()}. Generate it first, from "
            "this working directory, or say where it is (--suite)."
        )
    return path
