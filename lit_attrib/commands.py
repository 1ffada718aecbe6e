"""What all subcommands share: a function is a command, and a user's mistake ends in one message."""

import sys
import traceback
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from lit_attrib.exceptions import InputError
from lit_attrib.reports.terminal import printable

SUCCESS, FAILURE, ERROR = 0, 1, 2


def add_command(commands: Any, work: Callable[[Namespace], int | None], epilog: str | None = None) -> ArgumentParser:
    """`work` gives the command its name and its help, and may return an exit status."""
    command = commands.add_parser(work.__name__.strip("_"), help=work.__doc__, description=work.__doc__, epilog=epilog)
    command.set_defaults(work=work)
    return command


def execute(arguments: Namespace) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
            return arguments.work(arguments) or SUCCESS
    except (InputError, OSError) as error:
        complain(f"Error: {error}")
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python's own status for a crash is 1, which would read as failed tests
        traceback.print_exc()
    return ERROR


def complain(message: str) -> None:
    print(printable(message), file=sys.stderr)
