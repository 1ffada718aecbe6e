"""The package as a user gets it: in a clean environment, without extras, and far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def built_wheel(folder):
    """From a copy, so that no earlier build's files get in."""
    for name in ("lit_attrib", "conf"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."], cwd=folder, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    home = tmp_path_factory.mktemp("environment")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}

    def call(program, *arguments, status=0):
        done = subprocess.run([home / "bin" / program, *arguments], capture_output=True, text=True, env=variables)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    venv.create(home, with_pip=True)
    source = os.environ.get("PACKAGE") or built_wheel(tmp_path_factory.mktemp("build"))
    call("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
    yield call
    shutil.rmtree(home)


def test_it_holds_all_the_code_and_the_configs(call):
    expected = {path.relative_to(ROOT) for path in (ROOT / "lit_attrib").rglob("*.*") if path.suffix != ".pyc"}
    expected |= {"lit_attrib" / path.relative_to(ROOT) for path in (ROOT / "conf").rglob("*.yaml")}
    listed = call("python", "-c", "import importlib.metadata as m; print(*m.files('lit-attrib'))").split()
    assert {Path(name) for name in listed if name.startswith("lit_attrib/") and not name.endswith(".pyc")} == expected


def test_every_module_imports_with_the_declared_requirements_alone(call):
    program = """
import importlib, pkgutil, lit_attrib
for module in pkgutil.walk_packages(lit_attrib.__path__, "lit_attrib."):
    print(importlib.import_module(module.name).__name__)
"""
    assert "lit_attrib.retrain.executors.on_ray" in call("python", "-c", program).split()


def test_the_main_job_runs_in_an_empty_folder(call):
    call("python", "-m", "lit_attrib.run", "+experiment=lds_mnist")
    (results,) = Path("runs/lds_mnist").glob("*/results.json")
    found = json.loads(results.read_text())
    assert found["retrain"]["models"] == 500
    assert found["lds"]["auto"]["mean"] > 0.9 and abs(found["lds"]["random"]["mean"]) < 0.05
    assert f"{found['lds']['auto']['mean']:.3f}" in call("lit-attrib", "runs")


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("retrain=ray", "ray"),
        ("retrain=slurm", "slurm"),
        ("logger=wandb", "wandb"),
        ("logger=mlflow", "mlflow"),
        ("+experiment=evaluate data=mnist_5k", "hf"),
    ],
)
def test_a_missing_extra_names_its_install_command(call, arguments, extra):
    message = call("python", "-m", "lit_attrib.run", *arguments.split(), status=1)
    assert f"pip install '.[{extra}]'" in message and "Traceback" not in message


def test_the_tutorial_leads_to_a_better_model_that_the_tab_finds(call):
    """Last, because it installs an extra."""
    call("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", "lit-attrib[hf]")
    cells = json.loads((ROOT / "examples" / "tutorial.ipynb").read_text(encoding="utf-8"))["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    Path("tutorial.py").write_text("\n".join(code), encoding="utf-8")
    assert "The edits helped." in call("python", "tutorial.py")
    program = """
from tensorboard import default
from tensorboard.plugins.base_plugin import TBContext
(ours,) = (plugin for plugin in default.get_dynamic_plugins() if plugin.plugin_name == "lit_attrib")
print(ours(TBContext(logdir="logs")).is_active())
"""
    assert call("python", "-c", program).split() == ["True"]
