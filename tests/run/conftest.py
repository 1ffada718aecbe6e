import shlex
import sys

import pytest

from lit_attrib.run import main


@pytest.fixture
def run(monkeypatch):
    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["run", *shlex.split(arguments)])
        main()

    return run
