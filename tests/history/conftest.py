import shlex

import pytest

from lit_attrib.cli import main
from tests.run.conftest import run  # noqa: F401


@pytest.fixture
def command(capsys):
    """Runs `lit-attrib`, and gives its status, output and errors."""

    def command(arguments):
        capsys.readouterr()
        return main(shlex.split(arguments)), *capsys.readouterr()

    return command
