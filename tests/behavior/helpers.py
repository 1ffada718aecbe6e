import json
import textwrap
from pathlib import Path

from lit_attrib import behavior

IMPORTS = "import random\nimport numpy as np\nfrom lit_attrib.behavior import *\n"


def write(path, source):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(IMPORTS + textwrap.dedent(source), encoding="utf-8")


def generated(source, **options):
    write("tests/test_a.py", source)
    return behavior.generate("tests", "suite", **options)


def suite_of(test_type, cases, **options):
    """One test, written as by hand. A case is a list of data, or an example."""
    examples = [[{"data": data} for data in case] if isinstance(case, list) else case for case in cases]
    test = {"name": "t", "test_type": test_type, "examples": examples, **options}
    Path("by_hand").mkdir(exist_ok=True)
    Path("by_hand/t.json").write_text(json.dumps({"format": "lit_attrib.behavior_suite/1", "tests": [test]}))
    return behavior.Suite("by_hand")


def only(results):
    (test,) = results.tests.values()
    return test


def echo(inputs):
    """A model whose inputs are its outputs, so a test chooses them exactly."""
    return inputs


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def cases_by_name(suite):
    return {test.id.partition("::")[2]: test.cases for test in suite.tests}
