"""What the pages point to is there, and what is there is on a page."""

import re
import runpy
import shlex

import pytest

from lit_attrib.stages.config import check
from tests.compatibility.surface import MODULES, config_keys
from tests.manual.pages import FENCE, PAGES, ROOT, commands_in, text_of
from tests.run.test_run import composed

MANUAL = "\n".join(map(text_of, PAGES))
COMMANDS = [line for _, block in FENCE.findall(MANUAL) for line in commands_in(block)]
COMMANDS += re.findall(r"`([^`\n]+)`", FENCE.sub("", MANUAL))
RUNS = sorted({line for line in COMMANDS if line.startswith("python -m lit_attrib.run ") and " --" not in line})


@pytest.mark.parametrize("command", RUNS)
def test_each_run_composes_to_a_sound_config(command):
    config = composed(*shlex.split(command, comments=True)[3:], "output_dir=out")
    check(config)
    assert config.stages


def test_make_targets_and_scripts_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {line.split()[1] for line in COMMANDS if line.startswith("make ")} <= set(targets)
    scripts = re.findall(r"(?:benchmarks|examples)/\w+\.py", MANUAL)
    scripts += [f"benchmarks/{name}.py" for name in re.findall(r"make benchmark NAME=(\w+)", MANUAL)]
    assert [script for script in scripts if not (ROOT / script).is_file()] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCE.sub("", text_of(page))):
        path = PAGES[page].parent / name if name else PAGES[page]
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_page_export_and_config_key_is_listed():
    contents = text_of("README").replace("(docs/", "(") + text_of("architecture")
    assert [page for page in PAGES if page != "README" and f"({page}.md)" not in contents] == []
    entries = set(re.findall(r"^::: (\S+)", text_of("api"), re.MULTILINE))
    listed = [module for module in MODULES[:5] if module.__name__ not in entries]
    assert {f"{module.__name__}.{name}" for module in listed for name in module.__all__} - entries == set()
    words = set(re.findall(r"\w+", MANUAL))
    passed_on = ("experiment/", "trainer/", "logger/", "model/convnext")  # Lightning's and transformers' own arguments
    own = [key for option, keys in config_keys().items() if not option.startswith(passed_on) for key in keys]
    assert {key for key in own if key.rpartition(".")[2] not in words} == set()


def test_the_notebook_is_the_tutorial():
    made = runpy.run_path(str(ROOT / "docs" / "notebook.py"))
    assert made["NOTEBOOK"].read_text(encoding="utf-8") == made["notebook"](), "Run `make docs`."
