"""A program written against a release keeps working. api.json is only ever added to."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.surface import config_keys, flags, signatures

RELEASED = json.loads(Path(__file__).with_name("api.json").read_text())


def test_released_arguments_keep_their_names_places_and_defaults():
    today = signatures()
    for name, listed in RELEASED["signatures"].items():
        old, new = ([one for one in text.split("; ") if one] for text in (listed, today[name]))
        positional = [one for one in old if not one.startswith(("by name ", "*"))]
        assert new[: len(positional)] == positional and set(old) <= set(new), name
        assert all("=" in one or one.startswith("*") for one in set(new) - set(old)), name


@pytest.mark.parametrize(("kind", "listing"), [("config", config_keys), ("flags", flags)])
def test_released_config_keys_and_flags_stay(kind, listing):
    today = listing()
    for name, keys in RELEASED[kind].items():
        assert set(keys.split()) <= set(today[name]), name


def test_importing_the_package_imports_no_torch():
    program = "import sys, lit_attrib; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
