"""What a test's JSON must look like, whether it was generated or edited by hand."""

from typing import Any

from lit_attrib.behavior.settings import Settings
from lit_attrib.exceptions import InputError

_EXAMPLE_KEYS = {"data", "label", "metadata"}
_TEST_KEYS = ("name", "test_type", "columns", "examples")


def check_header(test: Any) -> Settings:
    """Check all of a test but its cases."""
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
