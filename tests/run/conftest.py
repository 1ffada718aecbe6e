import logging
import shlex
import sys
import warnings

import pytest

from lit_attrib.run import main


@pytest.fixture
def run(monkeypatch):
    # The command sets these for its process, which here is that of the other tests.
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("lit_attrib"), name, getattr(logging.getLogger("lit_attrib"), name))

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["run", *shlex.split(arguments)])
        main()

    return run


@pytest.fixture
def home(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    return folder
