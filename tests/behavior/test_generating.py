import json
import random
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from lit_attrib import behavior
from lit_attrib.exceptions import InputError
from tests.behavior.helpers import cases_by_name, contents, generated, write

DRAWS = """
import torch

@fixture
def pool():
    return random.sample(range(100), 10)

@mark.inv
@parametrize(repeat=2)
def test_m(pool):
    pixels = np.random.rand(4, 4)
    return [[Example([random.random(), np.random.rand(), torch.rand(()), *pool]), Example(File(pixels))]]
"""
MEDDLER = """
@mark.unit
def test_a(pool):
    random.shuffle(pool), torch.rand(9)
    return [Example(File(np.random.rand(4, 4)))]
"""
FILES = """
from PIL import Image

@mark.own
def test_files(cache_dir):
    (cache_dir / "note.txt").write_text("kept")
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    floats = Image.fromarray(pixels[..., 0] / np.float32(7))
    kinds = [cache_dir / "note.txt", Image.fromarray(pixels), floats, pixels / 7]
    return [Example({"image": File(kind), "question": "what?"}) for kind in kinds]
"""


def test_the_json_is_model_tests_with_a_version():
    write(
        "tests/deep/test_names.py",
        """
        @mark.invariance(capability="fairness")
        @mark.inner
        def test_b(): return [(Example("Zoë"), {"data": (1, np.int64(2)), "metadata": {"k": None}})]
        @mark.unit
        def test_a(n=1): yield Example(None, label=n)
        class test_class: ...
        """,
    )
    write("tests/.venv/test_foreign.py", "raise ValueError")
    assert [test.id for test in behavior.generate("tests").tests] == [f"deep/test_names.py::test_{x}" for x in "ab"]
    text = Path(".model_test_cache/cases/tests/deep/test_names.json").read_text("utf-8")
    assert '\n  "seed": 14,\n' in text and "Zoë" in text
    assert json.loads(text)["format"] == "lit_attrib.behavior_suite/2"
    assert json.loads(text)["tests"] == [
        {"name": "test_a", "test_type": "unit", "examples": [{"data": None, "label": 1}]},
        {
            "name": "test_b",
            "test_type": "invariance",
            "capability": "fairness",
            "examples": [[{"data": "Zoë"}, {"data": [1, 2], "metadata": {"k": None}}]],
        },
    ]


def test_prefix_suffix_imported_functions_and_unmarked_tests():
    write("tests/neighbour.py", "def check_imported_x(): return [Example(1)]")
    write("tests/check_a_x.py", "from neighbour import check_imported_x\ndef check_other(): raise ValueError")
    with pytest.warns(UserWarning, match="check_a_x.py::check_imported_x has no mark"):
        (test,) = behavior.generate("tests", prefix="check", suffix="_x").tests
    assert test.test_type == "default"
    with pytest.raises(InputError, match="no tests"):
        behavior.generate("tests")
    with pytest.raises(AttributeError):
        behavior.mark._private  # noqa: B018


def test_the_same_bytes_however_the_folder_is_spelled_and_no_trace_in_the_generators(tmp_path, monkeypatch):
    write("tests/test_a.py", DRAWS + FILES)
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    behavior.generate("tests")
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    first = contents(".")
    random.random(), np.random.rand(), torch.rand(1)
    behavior.generate(tmp_path / "tests")
    assert contents(".") == first
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert contents(behavior.generate("../tests").folder) == contents("../.model_test_cache/cases/tests")
    assert behavior.Suite.of(tmp_path / "tests").folder.resolve().is_relative_to(Path.cwd() / ".model_test_cache")


def test_each_test_has_its_own_stream():
    first = cases_by_name(generated(DRAWS))
    second = cases_by_name(generated(DRAWS + MEDDLER))
    assert second == first | {"test_a": second["test_a"]}
    one, other = (first[f"test_m[repeat{n}]"][0][0]["data"] for n in (0, 1))
    reseeded = cases_by_name(generated(DRAWS, seed=0))["test_m[repeat0]"][0][0]["data"]
    assert len({*one[:3], *other[:3], *reseeded[:3]}) == 9 and one[3:] == other[3:] != reseeded[3:]


def test_a_test_that_is_the_first_to_import_torch_is_seeded_too(monkeypatch):
    source = """
        import sys
        @mark.unit
        def test_x():
            sys.modules["torch"] = sys.modules["hidden_torch"]
            return [Example(sys.modules["torch"].rand(()))]
    """
    monkeypatch.setitem(sys.modules, "hidden_torch", torch)
    expected = cases_by_name(generated(source))
    monkeypatch.delitem(sys.modules, "torch")
    assert cases_by_name(generated(source)) == expected


def test_fixtures_are_shared_nested_overridden_and_computed_once(capsys):
    write(
        "tests/model_fixtures.py",
        """
        @fixture
        def base(): print("base"); return 1
        @fixture()
        def double(base): return 2 * base
        """,
    )
    test = "@mark.unit\ndef test_x(double, other=5): return [Example([double, other])]\n"
    write("tests/test_a.py", test)
    write("tests/sub/test_b.py", test)
    write("tests/test_c.py", test + "@fixture\ndef base(): return 10")
    found = {test.id: test.cases[0]["data"] for test in behavior.generate("tests").tests}
    assert found == {"test_a.py::test_x": [2, 5], "sub/test_b.py::test_x": [2, 5], "test_c.py::test_x": [20, 5]}
    assert capsys.readouterr().out == "base\n"


def test_parametrize_gives_the_product_with_distinct_ids():
    suite = generated("""
        @mark.unit
        @parametrize("n", [1, "1"])
        @parametrize("word, rows", [("a", [0]), ("b", [7])])
        def test_x(word, rows, n): return [Example([word, rows, n])]
    """)
    assert {name: cases[0]["data"] for name, cases in cases_by_name(suite).items()} == {
        "test_x[a-rows0-1]": ["a", [0], 1],
        "test_x[a-rows0-1-2]": ["a", [0], "1"],
        "test_x[b-rows1-1]": ["b", [7], 1],
        "test_x[b-rows1-1-2]": ["b", [7], "1"],
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def test_z(): return 1 / 0", "line 5: ZeroDivisionError"),
        ("def test_z(): raise SystemExit(0)", "SystemExit"),
        ("def test_z(): pass", "list of cases, not NoneType"),
        ("def test_z(): return []", "no cases"),
        ("def test_z(): return [Example(1), []]", "case 1: a case is an Example"),
        ("def test_z(): return [('a', 'b')]", "case 0: a case is an Example"),
        ("def test_z(): return [{'data': 1, 'lable': 2}]", "lable"),
        ("def test_z(): return [Example({1, 2})]", "set is not JSON"),
        ("def test_z(): return [Example({1: 2})]", "key 1"),
        ("def test_z(): return [Example(float('nan'))]", "no nan"),
        ("def test_z(): return [Example(np.ones(2))]", "wrap it as File"),
        ("def test_z(): return [Example(File('gone.png'))]", "no file .*gone.png"),
        ("def test_z(nothing): ...", "'nothing', which is none of the fixtures"),
        ("def test_z(a): ...\n@fixture\ndef a(b): ...\n@fixture\ndef b(a): ...", "a -> b -> a"),
        ("def test_z(a): ...\n@fixture\ndef a(): yield 1", "generator"),
        ("@mark.inv(capabilty='x')\ndef test_z(): return [Example(1)]", "no option 'capabilty'"),
        ("@mark.inv(name='x')\ndef test_z(): return [Example(1)]", "no option 'name'"),
        ("@mark.inv(max_failure_rate=5)\ndef test_z(): return [Example(1)]", "from 0 to 1"),
    ],
)
def test_a_failing_generator_is_named_and_leaves_the_old_suite_whole(source, message):
    generated(DRAWS)
    before = contents("suite")
    write("tests/test_z.py", f"@mark.unit\n{source}")
    with pytest.raises(InputError, match=rf"test_z.py::test_z.*{message}"):
        behavior.generate("tests", "suite", seed=1)
    assert contents("suite") == before


def test_generating_replaces_only_what_it_wrote():
    write("tests/test_gone.py", FILES)
    generated(DRAWS)
    shutil.copy("suite/test_a.json", "suite/mine.json")
    Path("suite/files/notes.txt").write_text("mine")
    Path("tests/test_gone.py").unlink()
    assert len(generated(DRAWS, seed=1).tests) == 4
    assert sorted(Path(name).suffix for name in contents("suite")) == [".json"] * 2 + [".npy"] * 4 + [".txt"]

    Path("suite/test_a.json").write_text("[]")
    before = contents("suite")
    with pytest.raises(InputError, match=r"test_a\.json was not generated by lit_attrib"):
        generated(DRAWS)
    assert contents("suite") == before


@pytest.mark.parametrize("module_stays", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace('"test_type"', '"max_failure_rate": 0.5, "test_type"', 1).encode(),
        lambda text: text.replace('"data"', '"label": "by hand", "data"', 1).encode("utf-16"),
        lambda text: text.replace('"seed"', '"note": "mine", "seed"', 1).encode(),
        lambda text: text[:-20].encode(),
    ],
    ids=["option", "label", "note", "broken"],
)
def test_generating_keeps_each_edited_file_with_its_inputs(edit, module_stays):
    write("tests/test_b.py", "@mark.unit\ndef test_b(): return [Example(1)]")
    path = Path("suite/test_a.json")
    for backup in ("test_a.json.bak", "test_a.json.2.bak"):
        generated(DRAWS)
        text = path.read_text()
        path.write_bytes(edit(text))
        before = contents("suite")
        if not module_stays:
            Path("tests/test_a.py").unlink()
        with pytest.warns(UserWarning, match=f"kept as {backup}"):
            behavior.generate("tests", "suite", seed=1)
        after = contents("suite")
        assert after[backup] == before["test_a.json"] and path.exists() == module_stays
        assert set() < set(re.findall(r"files/\w+\.npy", text)) <= set(after)


def test_a_file_that_an_editor_only_laid_out_anew_is_replaced():
    generated(DRAWS)
    path = Path("suite/test_a.json")
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True), encoding="utf-8-sig")
    generated(DRAWS, seed=1)
    behavior.generate("tests", "anew", seed=1)
    assert contents("suite") == contents("anew")


@pytest.mark.parametrize("value", [1, 2], ids=["still used", "no longer used"])
def test_generating_keeps_a_stored_input_that_was_altered(value):
    source = "@mark.unit\ndef test_x(): return [Example(File(np.full(3, {})), 0)]"
    generated(source.format(1))
    (path,) = Path("suite/files").iterdir()
    path.write_bytes(b"retouched")
    with pytest.warns(UserWarning, match="has been altered"):
        suite = generated(source.format(value))
    assert Path(f"{path}.bak").read_bytes() == b"retouched" and suite.inputs[0].tolist() == [value] * 3


def test_files_come_back_without_loss_after_a_move():
    generated(FILES)
    shutil.move("suite", "far away")
    shutil.rmtree(".model_test_cache")
    seen = []
    behavior.run("far away", judges={"own": lambda case: seen.append(case["data"]["image"]) or True})
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    assert Path(seen[0]).read_text() == "kept" and Path(seen[0]).is_absolute()
    assert isinstance(seen[1], Image.Image) and isinstance(seen[2], Image.Image)
    for found, expected in zip(seen[1:], [pixels, pixels[..., 0] / np.float32(7), pixels / 7], strict=True):
        np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


def test_a_folder_does_not_replace_the_suite_of_the_folder_above():
    write("checks/sub/test_a.py", "@mark.unit\ndef test_one():\n    return [Example(data=1, label=1)]")
    behavior.generate("checks")
    before = contents(".model_test_cache")
    with pytest.raises(InputError, match="for this folder of tests"):
        behavior.generate("checks/sub")
    assert contents(".model_test_cache") == before
