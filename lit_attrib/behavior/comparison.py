"""Two runs of one suite, case by case."""

from dataclasses import dataclass
from typing import Any

from lit_attrib.behavior.exports import read_report
from lit_attrib.behavior.results import Results
from lit_attrib.behavior.scored import brief
from lit_attrib.exceptions import InputError
from lit_attrib.reports.terminal import print_lines, print_table
from lit_attrib.storage.files import PathLike, as_path


@dataclass(frozen=True)
class Change:
    test: str
    case: int
    before: str
    after: str
    inputs: list[str]


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]  # every case whose outcome differs
    tests: list[str]  # those that both runs have
    left_out: list[str]  # those that only one has

    @property
    def newly_failing(self) -> list[Change]:
        return [change for change in self.changes if change.after == "failed"]

    @property
    def newly_fixed(self) -> list[Change]:
        return [change for change in self.changes if change.after == "passed" and change.before != "not_applicable"]

    @property
    def newly_errored(self) -> list[Change]:
        return [change for change in self.changes if change.after == "errored"]

    def show(self, cases: int = 3) -> None:
        """Print the counts, and the first `cases` of each kind in each test."""
        kinds = {
            "Newly failing": self.newly_failing,
            "Newly fixed": self.newly_fixed,
            "Newly errored": self.newly_errored,
        }
        counts: list[list[Any]] = [[test] for test in self.tests]
        for title, changes in kinds.items():
            rows: list[list[Any]] = [["Test", "Case", "Input"]]
            for row in counts:
                own = [change for change in changes if change.test == row[0]]
                rows += [[change.test, change.case, "  =>  ".join(brief(change.inputs))] for change in own[:cases]]
                row.append(len(own))
            print_table(title, rows)
        print_table("Changed cases", [["Name", *kinds], *counts])
        print_lines(f"Left out, since only one run has it: {test}" for test in self.left_out)


def compare(before: Results | PathLike, after: Results | PathLike) -> Comparison:
    """Each of the two is a `Results`, or the .json file that one was saved as."""
    old, new = (r.to_dict() if isinstance(r, Results) else read_report(as_path(r)) for r in (before, after))
    shared = sorted(old["tests"].keys() & new["tests"].keys())
    pairs = {test: (old["tests"][test]["cases"], new["tests"][test]["cases"]) for test in shared}
    if old["suite_hash"] != new["suite_hash"] or any(len(first) != len(second) for first, second in pairs.values()):
        raise InputError(
            f"The two runs are of different suites (hashes {old['suite_hash'][:12]} and {new['suite_hash'][:12]}), so "
            "their cases do not correspond. Run both models on one frozen suite."
        )
    if not shared:
        raise InputError("The two runs have no test in common. Run both with the same selection.")
    changes = [
        Change(test, number, first["outcome"], second["outcome"], second["inputs"])
        for test, cases in pairs.items()
        for number, (first, second) in enumerate(zip(*cases, strict=True))
        if first["outcome"] != second["outcome"]
    ]
    return Comparison(changes, shared, sorted(old["tests"].keys() ^ new["tests"].keys()))
