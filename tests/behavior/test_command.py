import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from lit_attrib import behavior
from lit_attrib.behavior.scored import marked
from lit_attrib.cli import main
from lit_attrib.exceptions import InputError
from tests.behavior.helpers import contents, generated, suite_of, write
from tests.run.conftest import home as home

ROOT = Path(__file__).resolve().parents[2]
NAMES = """
@mark.invariance(capability="names")
def test_names():
    return [[Example(f"{name} is kind"), Example("Bo is kind")] for name in ("Ann", "Cy", "Di", "Bo")]

@mark.unit(capability="words")
def test_words():
    return [Example("kind", "good")]
"""
AWKWARD = '=1+1 [bold]x[/] :smile: <b>&amp; __a__ ![i](u) a|b,"c"\n\x1b[2J\x00\ud800 end'


def dislikes(name, path="tests/model_conf.py"):
    source = f"def predict(texts): return [[0.8, 0.2, 0] if {name!r} in one else [0.1, 0.9, 0] for one in texts]\n"
    write(path, source + "predict = Model(predict, class_names=['bad', 'good', 'other'])")


def command(line):
    return main(["behavior", *line.split()])


def test_generate_run_and_compare(capsys):
    write("tests/test_a.py", NAMES)
    dislikes("Ann")
    dislikes("Cy", "other.py")
    assert command("generate tests") == 0
    assert command("run tests --output a.json --output a.csv --output a.xml") == 1
    shown = " ".join(capsys.readouterr().out.split())
    assert "[[Ann]] is kind bad (0.80) [[Bo]] is kind good (0.90)" in shown
    assert "test_names 4 0.6667 1 1 0 33.3% (6.1-79.2) 0.0% failed" in shown
    assert "Capability invariance unit directional names 1/3 (33.3%) - - words - 0/1 (0.0%) -" in shown
    assert "never expected: bad, other Classes never predicted: other" in shown

    outcomes = ["failed", "passed", "passed", "not_applicable"]
    saved = json.loads(Path("a.json").read_text())
    assert saved["format"] == "lit_attrib.behavior_results/1"
    assert [case["outcome"] for case in saved["tests"]["test_a.py::test_names"]["cases"]] == outcomes
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [row["outcome"] for row in rows] == [*outcomes, "passed"] and rows[0]["variant_prediction"] == "good"
    junit = ElementTree.parse("a.xml").getroot()
    assert (junit.get("tests"), junit.get("failures")) == ("2", "1")
    assert junit.find(".//failure/..").attrib == {"classname": "test_a.py", "name": "test_names"}

    assert command("run tests --capability words --output words.json") == 0
    assert command("run tests --conf other.py --type invariance --output b.json") == 1
    comparison = behavior.compare("a.json", "b.json")
    assert [[change.case for change in kind] for kind in (comparison.newly_failing, comparison.newly_fixed)] == [
        [1],
        [0],
    ]
    assert comparison.left_out == ["test_a.py::test_words"]
    capsys.readouterr()
    assert (command("compare a.json b.json"), command("compare a.json a.json")) == (1, 0)
    assert "[[Cy]] is kind  =>  [[Bo]] is kind" in capsys.readouterr().out
    with pytest.raises(InputError, match="no test in common"):
        behavior.compare("words.json", "b.json")
    with pytest.raises(InputError, match="different suites"):
        behavior.compare("a.json", behavior.run(generated(NAMES.replace("Di", "Ed")), "other.py"))


@pytest.mark.parametrize(
    ("conf", "line", "message"),
    [
        ("", "generate nowhere", "no folder nowhere"),
        ("", "run tests", "Generate it first"),
        ("", "run tests --suite suite", "needs a model"),
        ("", "run tests --suite suite --output a.txt", "Use .json"),
        ("", "run tests --suite suite --id test_b", "No test has the id"),
        ("", "run suite", "no suite/model_conf.py"),
        ("import absent", "run tests --suite suite", "model_conf.py, line 4: ModuleNotFoundError"),
        ("@register\ndef f(case): ...", "run tests --suite suite", "needs the type"),
        ("model = lambda texts: [None] * len(texts)", "run tests --suite suite", "2 errored"),
        ("", "compare suite/test_a.json absent.json", "is not a lit_attrib.behavior_results"),
    ],
)
def test_an_error_is_status_2_and_one_message(conf, line, message, capsys):
    generated(NAMES)
    write("tests/model_conf.py", conf)
    assert command(line) == 2
    printed = "".join(capsys.readouterr())
    assert message in printed and "Traceback" not in printed


@pytest.mark.parametrize("output", ["suite/test_a.json", "settings.json", "data.csv", "noted.csv", "pytest.xml"])
def test_results_replace_only_earlier_results(output, capsys):
    generated(NAMES)
    line = "run tests --suite suite --output a.json --output a.csv --output a.xml"
    Path("a.json").touch()  # as mktemp leaves it
    for name, failures in [("Ann", "1"), ("nobody", "0")]:
        dislikes(name)
        assert command(line) == int(failures) and ElementTree.parse("a.xml").getroot().get("failures") == failures

    Path("settings.json").write_text('{"format": "mine"}')
    Path("data.csv").write_text("text,label\nkind,good\n")
    Path("noted.csv").write_text(Path("a.csv").read_text().replace("\n", ",my note\n"))
    Path("pytest.xml").write_text(Path("a.xml").read_text().replace('name="behavior"', 'name="pytest"'))
    write("tests/model_conf.py", "raise SystemExit('the model was loaded')")
    before = contents(".")
    assert command(f"{line} --output {output}") == 2
    assert f"{Path(output)} holds something other than results" in capsys.readouterr().err and contents(".") == before


def test_pictures_of_an_earlier_run_stay():
    generated(NAMES)
    dislikes("Ann")
    Path("board").mkdir()
    Path("board/behavior_worst_test_a_test_names.png").write_bytes(b"earlier")
    command("run tests --suite suite --tensorboard board")
    assert list(contents("board").values()) == [b"earlier"]
    assert EventAccumulator("board-2").Reload().Scalars("behavior/failed_tests")[0].value == 1


def test_a_tilde_is_the_home_folder_in_every_path(home):
    (home / "word.txt").write_text("kind")
    write(home / "tests/test_a.py", "@mark.unit\ndef test_x(): return [Example(File('~/word.txt'), 'kind')]")
    write(
        home / "conf.py",
        "def predict(paths): return [Path(path).read_text() for path in paths]\nfrom pathlib import Path",
    )
    assert command("generate ~/tests --suite ~/suite") == 0
    assert command("run ~/suite --conf ~/conf.py --output ~/a.json --output ~nobody_.json --tensorboard ~/board") == 0
    assert command("compare ~/a.json ~nobody_.json") == 0
    assert {"a.json", "board", "suite"} <= {path.name for path in home.iterdir()}
    assert [path.name for path in Path().iterdir()] == ["~nobody_.json"]


def test_text_stays_text_everywhere(capsys):
    suite_of("inv", [[AWKWARD, AWKWARD + "!"]], name=AWKWARD, capability=AWKWARD)
    write("by_hand/model_conf.py", "def predict(texts): return texts")
    assert command("run by_hand --output a.csv --output a.xml --output a.json --tensorboard board") == 1
    spelled_out = AWKWARD.encode("unicode_escape").decode()
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and spelled_out in shown
    assert ElementTree.parse("a.xml").find(".//failure").text.startswith(f"case 0: {spelled_out}  =>")
    assert json.loads(Path("a.json").read_bytes())["tests"][f"t.py::{AWKWARD}"]["cases"][0]["inputs"][0] == AWKWARD
    with Path("a.csv").open(newline="", encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert row["input"] == row["capability"] == row["prediction"] == "'" + AWKWARD.replace("\ud800", r"\ud800")

    events = EventAccumulator("board").Reload()
    assert all(tag.replace("/", "_", 1).isidentifier() for tag in events.Tags()["scalars"])
    assert events.Scalars("behavior/failure_rate")[0].value == 1
    page = markdown_to_safe_html(events.Tensors("behavior/worst/text_summary")[0].tensor_proto.string_val[0])
    cells = list(ElementTree.fromstring(page).iter("td"))
    assert cells[2].text == spelled_out and not any(len(cell) for cell in cells)


def test_a_change_deep_in_a_long_text_is_found():
    before, after = marked(*(f"{'so ' * 999}{word} {'on ' * 999}" for word in ("good", "bad")))
    assert "so [[good]] on" in before and "so [[bad]] on" in after and len(after) < 300


def test_without_a_torch_model_torch_is_never_imported(tmp_path, monkeypatch):
    write("tests/test_a.py", "@mark.inv\ndef test_x(): return perturb([np.tri(4)], image.flip)")
    write("tests/model_conf.py", "def predict(images): return [int(one[0, 0]) for one in images]")
    script = """if True:
        import contextlib, os, random, runpy, sys
        state = random.getstate()
        from lit_attrib.cli import main
        with contextlib.suppress(SystemExit):
            main(["behavior", "run", "--help"])
        assert "numpy" not in sys.modules
        from lit_attrib.behavior import *
        assert random.getstate() == state and os.listdir() == ["tests"]
        assert main(["behavior", "generate", "tests"]) == 0
        sys.argv[1:] = ["run", "tests", "--tensorboard", "board"]
        try:
            runpy.run_module("lit_attrib.behavior", run_name="__main__")
        finally:
            print("heavy:", {"torch", "lightning"} & set(sys.modules))
    """
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "") and done.stdout.endswith("heavy: set()\n")
    assert EventAccumulator("board").Reload().Images("behavior_worst/test_a_test_x")[0].width > 400
