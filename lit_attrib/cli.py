"""The `lit-attrib` command. Imports are late, so that only the commands that read tensors wait for torch."""

import argparse
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from lit_attrib.behavior import command as behavior
from lit_attrib.exceptions import InputError
from lit_attrib.reports.behavior_terminal import print_lines, printable

_TABLE = "a run's folder, a Trainer's log folder, or a predictions.safetensors"


def main(argv: Sequence[str] | None = None) -> int:
    """Each subcommand sets `execute`, a function from its arguments to an exit status."""
    parser = argparse.ArgumentParser("lit-attrib", epilog="To run an experiment: python -m lit_attrib.run --help")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(work: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        command = commands.add_parser(work.__name__.strip("_"), help=work.__doc__, description=work.__doc__)
        command.set_defaults(execute=partial(_execute, work))
        return command

    runs, compare, report = add(_runs), add(_compare), add(_report)
    runs.add_argument("root", nargs="?", default="runs", metavar="ROOT", help="the folder to look in (runs)")
    compare.add_argument("a", metavar="A", help=_TABLE)
    compare.add_argument("b", metavar="B", help="the same for the other model")
    compare.add_argument("--same-samples", action="store_true", help="accept inputs that were prepared differently")
    report.add_argument("table", metavar="TABLE", help=_TABLE)
    for command, default in [(compare, "comparison"), (report, "report")]:
        command.add_argument("--output", default=default, metavar="DIR", help=f"a new folder to write to ({default})")
    behavior.add_commands(commands.add_parser("behavior", help="freeze behavioural tests, and run them on a model"))
    arguments = parser.parse_args(argv)
    return arguments.execute(arguments)


def _execute(work: Callable[[argparse.Namespace], None], arguments: argparse.Namespace) -> int:
    try:
        work(arguments)
    except (InputError, OSError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _runs(arguments: argparse.Namespace) -> None:
    """list past runs with their main figures"""
    from lit_attrib.errors.history import find_runs
    from lit_attrib.reports.history import run_lines

    runs, skipped = find_runs(arguments.root)
    print_lines(run_lines(runs) if runs else [f"There is no finished run in {arguments.root}."])
    sys.stdout.flush()
    for entry in skipped:
        print(printable(f"Skipped {entry.folder}: {entry.reason}."), file=sys.stderr)


def _compare(arguments: argparse.Namespace) -> None:
    """tell whether model B beats model A on the same samples"""
    from lit_attrib.errors.history import table_path

    a, b = table_path(arguments.a), table_path(arguments.b)  # a wrong path should not wait for torch

    from lit_attrib.errors.comparison import compare

    comparison = compare(a, b, same_samples=arguments.same_samples)
    folder = comparison.save(arguments.output)
    print_lines([f"A: {a}", f"B: {b}", *str(comparison).splitlines(), "", f"Changed samples and diagram: {folder}"])


def _report(arguments: argparse.Namespace) -> None:
    """redo every diagnostic from a saved prediction table"""
    from lit_attrib.errors.history import table_path

    path = table_path(arguments.table)

    from lit_attrib.callbacks.diagnostics import Diagnostics

    report = Diagnostics().report(path, Path(arguments.output))
    board = f"tensorboard --logdir {shlex.quote(str(report.folder))}"
    print_lines([f"Table: {path}", *report.findings, "", f"Figures and tables: {report.folder}", board])
