"""Frozen suites as people edit, damage and inherit them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lit_attrib import behavior
from lit_attrib.exceptions import InputError
from tests.behavior.helpers import contents, generated, only, suite_of, write

ROWS = """
@mark.directional(direction="up", capability="größe")
def test_rows():
    return perturb([{"z": 3, "a": 50.0, "é": 0}, {"z": 9, "a": 2, "é": 0}], table.shift, "z", 1)
"""


def by_position(rows):
    return [10.0 - 2 * next(iter(row.values())) for row in rows]


@pytest.mark.parametrize(
    "save",
    [
        lambda content: json.dumps(content, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda content: json.dumps(content, sort_keys=True).replace("50.0", "50").encode(),
        lambda content: json.dumps(content, indent="\t", ensure_ascii=False).encode("utf-16"),
    ],
)
def test_a_suite_saved_by_an_editor_gives_the_same_result(save):
    before = behavior.run(generated(ROWS), by_position).to_dict()
    path = Path("suite/test_a.json")
    path.write_bytes(save(json.loads(path.read_bytes())))
    assert behavior.run("suite", by_position).to_dict() == before and before["failure_rate"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"seed": 14,', b'"seed": 14', "line 5, column 3: not valid JSON"),
        ("größe".encode(), "größe".encode("cp1252"), "line 11: not UTF-8"),
        (b"suite/2", b"suite/9", "Upgrade"),
        (b'"format"', b'"fromat"', "is not a lit_attrib.behavior_suite"),
        (b'"seed"', b'"sed"', "may only have the keys"),
        (b'"z": 9,', b'"z": 9, "z": 8,', "'z' is given twice"),
        (b'"direction"', b'"directoin"', "test_rows: there is no option 'directoin'"),
        (b'"data"', b'"date"', "test_rows, case 0: an example has the key data"),
    ],
)
def test_a_broken_file_is_named(old, new, message):
    generated(ROWS)
    path = Path("suite/test_a.json")
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=rf"test_a\.json.*{message}"):
        behavior.Suite("suite")


def test_a_misspelt_key_does_not_take_a_files_tests_out_of_the_suite():
    generated(ROWS)
    Path("suite/mine.json").write_text('{"format": "lit_attrib.behavior_suite/2", "Tests": []}')
    with pytest.raises(InputError, match=r"mine\.json needs a list of tests"):
        behavior.Suite("suite")


def test_a_missing_or_altered_file_is_refused():
    generated("@mark.unit\ndef test_x(): return [Example(File(np.ones(3)), 0)]")
    (path,) = Path("suite/files").iterdir()
    assert hashlib.md5(path.read_bytes()).hexdigest() in Path("suite/test_a.json").read_text()
    np.save(path, np.zeros((1, 3)))
    with pytest.raises(InputError, match=r"test_x, case 0: .* has been altered"):
        behavior.Suite("suite")
    path.unlink()
    with pytest.raises(InputError, match="is missing"):
        behavior.Suite("suite")


@pytest.mark.parametrize("name", ["../outside.txt", "{}/outside.txt", "link.txt", "C:/outside.txt"])
@pytest.mark.parametrize("field", ["data", "metadata"])
def test_a_reference_outside_the_suite_is_refused(name, field, tmp_path):
    Path("outside.txt").write_text("")
    Path("by_hand").mkdir()
    Path("by_hand/link.txt").symlink_to(tmp_path / "outside.txt")
    reference = {"$file": name.format(tmp_path), "md5": hashlib.md5(b"").hexdigest()}
    with pytest.raises(InputError, match="outside the suite"):
        suite_of("unit", [{"data": 1, field: [reference]}])


def test_an_array_of_objects_is_not_unpickled():
    Path("by_hand").mkdir()
    np.save("by_hand/x.npy", np.array([{}], dtype=object))
    md5 = hashlib.md5(Path("by_hand/x.npy").read_bytes()).hexdigest()
    with pytest.raises(InputError, match="no plain NumPy array"):
        suite_of("unit", [{"data": {"$file": "x.npy", "md5": md5, "row": 0}}])


def test_model_tests_own_files_and_judges():
    cache = Path(".model_test_cache/cases/tests/sub")
    cache.mkdir(parents=True)
    pairs = [[{"data": "ab", "label": float("nan")}, {"data": "cd"}], [{"data": "ab"}, {"data": "c"}]]
    (cache / "test_old.json").write_text(json.dumps([{"name": "test_n", "test_type": "invariance", "examples": pairs}]))
    write(
        "tests/model_conf.py",
        """
        from lit_attrib import behavior as model_test
        model = "not a model that the built-in judges could use"
        @model_test.register("invariance")
        def same_length(case): return len(case[0]["data"]) == len(case[1]["data"])
        assert same_length([{"data": "x"}] * 2)
        """,
    )
    results = behavior.run("tests")
    results.save("results.json")
    assert results.tests["sub/test_old.py::test_n"].outcomes == ["passed", "failed"]
    # One model's judges are not left behind for the next.
    assert only(behavior.run("tests", lambda texts: ["x"] * len(texts))).outcomes == ["passed", "passed"]


def test_selection():
    source = """
        @mark.inv(capability="names")
        @parametrize("k", [1, 2])
        def test_x(k): return [Example(k)]
        @mark.unit(capability="names")
        def test_y(): return [Example(1)]
    """
    write("tests/sub/test_b.py", "@mark.unit\ndef test_y(): return [Example(1)]")
    suite = generated(source)

    def chosen(**selection):
        return [test.id for test in suite.select(**selection).tests]

    assert chosen(ids="test_a.py::test_x[1]") == chosen(ids="*[1]") == ["test_a.py::test_x[1]"]
    assert chosen(ids="test_x") == chosen(types=["inv"]) == ["test_a.py::test_x[1]", "test_a.py::test_x[2]"]
    assert chosen(types="unit", capabilities="names") == ["test_a.py::test_y"]
    assert chosen(ids=["sub/test_b.py", "test_x[2]"]) == ["sub/test_b.py::test_y", "test_a.py::test_x[2]"]
    assert suite.select(types="inv").hash == suite.hash
    with pytest.raises(InputError, match=r"capability 'name'\. There are: general, names"):
        suite.select(capabilities=["names", "name"])
    with pytest.raises(InputError, match="matches all"):
        suite.select(types="inv", capabilities="general")


def test_other_files_in_a_suite_and_no_suite_at_all():
    write("tests/test_a.py", ROWS)
    with pytest.raises(InputError, match="Generate it first"):
        behavior.Suite.of("tests")
    with pytest.raises(InputError, match="no frozen tests"):
        behavior.Suite.of("nowhere")
    behavior.run(generated(ROWS), by_position).save("suite/results.json")
    Path("suite/notes.json").write_text('{"by": "me"}')
    with pytest.warns(UserWarning, match="notes.json holds no tests"):
        assert len(behavior.Suite("suite").tests) == 1


def test_stored_suites_of_each_version_are_generated_again_without_loss():
    stored = Path(__file__).parents[1] / "compatibility" / "stored"
    for name in ("suite", "suite_2"):
        shutil.copytree(stored / name, name)
    assert only(behavior.run("suite_2", lambda texts: [int("good" in text) for text in texts])).outcomes == ["passed"]

    write("tests/test_old.py", ROWS)
    behavior.generate("tests", "suite_2")
    assert list(contents("suite_2")) == ["test_old.json"]
    with pytest.warns(UserWarning, match="may have been edited"):  # without a checksum, no one can tell
        behavior.generate("tests", "suite")
    assert set(contents(stored / "suite").values()) < set(contents("suite").values())
