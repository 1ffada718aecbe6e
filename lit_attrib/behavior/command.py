"""`lit-attrib behavior generate|run|compare`. Imports are late, so that --help waits for nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lit_attrib import behavior
from lit_attrib.commands import ERROR, FAILURE, SUCCESS, add_command
from lit_attrib.options import whole_number
from lit_attrib.reports.terminal import print_lines
from lit_attrib.storage.files import as_path

_STATUS = {"passed": SUCCESS, "failed": FAILURE, "errored": ERROR}


def add_commands(parser: ArgumentParser) -> ArgumentParser:
    parser.epilog = "Exit status: 0 for success, 1 for failed tests or newly failing cases, 2 for errors."
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    generate, run, compare = (add_command(commands, work, parser.epilog) for work in (_generate, _run, _compare))
    for command in (generate, run):
        command.add_argument("directory", type=as_path, metavar="DIR", help="the folder of the tests and model_conf.py")
        command.add_argument("--suite", type=as_path, help="the frozen suite's folder (.model_test_cache/cases/DIR)")

    generate.add_argument("--prefix", default="test", help="what test modules' and functions' names start with (test)")
    generate.add_argument("--suffix", default="", help="what they end with")
    generate.add_argument("--seed", type=int, default=14, help="from which each test's random stream derives (14)")

    run.add_argument("--conf", type=as_path, metavar="FILE", help="another model's file, in place of DIR/model_conf.py")
    for kind, more in [("id", ", module or name; * matches anything"), ("type", ""), ("capability", "")]:
        run.add_argument(f"--{kind}", action="append", default=[], help=f"only tests of this {kind}{more} (repeatable)")
    save = "write results as .json, .csv or JUnit .xml (repeatable)"
    run.add_argument("--output", type=as_path, action="append", default=[], metavar="FILE", help=save)
    run.add_argument("--tensorboard", type=as_path, metavar="FOLDER", help="write scalars, tables and pictures there")

    for name in ("before", "after"):
        compare.add_argument(name, type=as_path, help="a .json file from run --output")
    for command in (run, compare):
        command.add_argument("--show", type=int, default=3, metavar="N", help="how many cases to show per test (3)")
    return parser


def _generate(arguments: Namespace) -> None:
    """freeze the tests' cases as JSON"""
    from lit_attrib.behavior.user_code import beside

    options = {name: getattr(arguments, name) for name in ("seed", "prefix", "suffix")}
    with beside(Path.cwd()):  # as `python -m` does, so that both ways of starting find the user's project
        suite = behavior.generate(arguments.directory, arguments.suite, **options)
    print(f"Froze {sum(len(test.cases) for test in suite.tests):,} cases of {len(suite.tests)} tests in {suite.folder}")


def _run(arguments: Namespace) -> int:
    """judge a model on the frozen cases"""
    from lit_attrib.behavior.exports import check_output
    from lit_attrib.behavior.suite import CONF
    from lit_attrib.behavior.user_code import beside

    worst = whole_number("--show", arguments.show, least=0)
    for path in arguments.output:
        check_output(path)
    suite = behavior.Suite(arguments.suite) if arguments.suite else behavior.Suite.of(arguments.directory)
    suite = suite.select(ids=arguments.id, types=arguments.type, capabilities=arguments.capability)
    with beside(Path.cwd()):
        results = behavior.run(suite, arguments.conf or arguments.directory / CONF, progress=True)
    for path in arguments.output:
        results.save(path)
    print_lines([f"Suite: {suite.folder}", ""])
    results.show(worst)
    if arguments.tensorboard:
        from lit_attrib.behavior import display
        from lit_attrib.reports.events import standalone_writer
        from lit_attrib.storage.results import free_folder

        folder = free_folder(arguments.tensorboard, ["behavior_worst_*.png"])
        with standalone_writer(folder) as writer:
            writer.scalars(display.scalars(results))
            display.write_tables(results, writer, worst)
            display.draw_pictures(results, writer, worst)
        print_lines([f"TensorBoard: {folder}"])
    return _STATUS[results.status]


def _compare(arguments: Namespace) -> int:
    """list the cases that newly fail or are newly fixed"""
    comparison = behavior.compare(arguments.before, arguments.after)
    comparison.show(whole_number("--show", arguments.show, least=0))
    return ERROR if comparison.newly_errored else FAILURE if comparison.newly_failing else SUCCESS
