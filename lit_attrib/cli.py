"""The `lit-attrib` command."""

import argparse
from collections.abc import Sequence

from lit_attrib.behavior import command as behavior


def main(argv: Sequence[str] | None = None) -> int:
    """Each subcommand sets `execute`, a function from its arguments to an exit status, and imports its work late."""
    parser = argparse.ArgumentParser("lit-attrib", epilog="To run an experiment: python -m lit_attrib.run --help")
    subjects = parser.add_subparsers(required=True, metavar="COMMAND")
    behavior.add_commands(subjects.add_parser("behavior", help="freeze behavioural tests, and run them on a model"))
    arguments = parser.parse_args(argv)
    return arguments.execute(arguments)
