"""The `lit-attrib` command. Imports are late, so that only the commands that read tensors wait for torch."""

import argparse
import shlex
import sys
from collections.abc import Sequence

from lit_attrib.behavior import command as behavior
from lit_attrib.commands import add_command, complain, execute
from lit_attrib.reports.terminal import print_lines

_TABLE = "a run's folder, a Trainer's log folder, or a predictions.safetensors"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("lit-attrib", epilog="To run an experiment: python -m lit_attrib.run --help")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    runs, compare, report = (add_command(commands, work) for work in (_runs, _compare, _report))
    runs.add_argument("root", nargs="?", default="runs", metavar="ROOT", help="the folder or address to look in (runs)")
    compare.add_argument("a", metavar="A", help=_TABLE)
    compare.add_argument("b", metavar="B", help="the same for the other model")
    compare.add_argument("--same-samples", action="store_true", help="accept inputs that were prepared differently")
    report.add_argument("table", metavar="TABLE", help=_TABLE)
    for command, default in [(compare, "comparison"), (report, "report")]:
        command.add_argument("--output", default=default, metavar="DIR", help=f"a new folder to write to ({default})")
    behavior.add_commands(commands.add_parser("behavior", help="freeze behavioural tests, and run them on a model"))
    return execute(parser.parse_args(argv))


def _runs(arguments: argparse.Namespace) -> None:
    """list past runs with their main figures"""
    from lit_attrib.mistakes.history import find_runs
    from lit_attrib.reports.history import run_lines

    runs, skipped = find_runs(arguments.root)
    print_lines(run_lines(runs) if runs else [f"There is no finished run in {arguments.root}."])
    sys.stdout.flush()
    for entry in skipped:
        complain(f"Skipped {entry.folder}: {entry.reason}.")


def _compare(arguments: argparse.Namespace) -> None:
    """tell whether model B beats model A on the same samples"""
    from lit_attrib.mistakes.history import table_path

    a, b = table_path(arguments.a), table_path(arguments.b)  # a wrong path should not wait for torch

    from lit_attrib.mistakes.comparison import compare

    comparison = compare(a, b, same_samples=arguments.same_samples)
    folder = comparison.save(arguments.output)
    print_lines([f"A: {a}", f"B: {b}", *str(comparison).splitlines(), "", f"Changed samples and diagram: {folder}"])


def _report(arguments: argparse.Namespace) -> None:
    """redo every diagnostic from a saved prediction table"""
    from lit_attrib.mistakes.history import table_path

    path = table_path(arguments.table)

    from lit_attrib.callbacks.diagnostics import Diagnostics

    report = Diagnostics().report(path, arguments.output)
    viewer = f"tensorboard --logdir {shlex.quote(str(report.folder))}"
    print_lines([f"Table: {path}", *report.findings, "", f"Figures and tables: {report.folder}", viewer])
