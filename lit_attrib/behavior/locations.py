"""Where a folder of tests keeps its frozen suite. The layout is model_test's, so that its files are found too."""

import os
from pathlib import Path

from lit_attrib.behavior.files import json_files, visible_files
from lit_attrib.exceptions import InputError

CONF, SHARED_FIXTURES = "model_conf.py", "model_fixtures.py"
USER_CACHE_DIR = Path(".model_test_cache/data")
_CASES = Path(".model_test_cache/cases")


def default_folder(directory: Path) -> Path:
    """The same however `directory` is spelled, and inside the cache even if `directory` is above this one."""
    directory, here = directory.resolve(), Path.cwd()
    steps = Path(os.path.relpath(directory, here)).parts if directory.drive == here.drive else directory.parts[1:]
    return _CASES.joinpath(*("__" if step == ".." else step for step in steps))


def frozen_folder(path: Path) -> Path:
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
