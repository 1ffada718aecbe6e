import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import lit_attrib
from tests.run.test_evaluate import picture

ROOT = Path(__file__).resolve().parents[1]


def test_every_export_exists_and_none_is_imported_early():
    assert all(callable(getattr(lit_attrib, name)) for name in lit_attrib.__all__)
    subprocess.run([sys.executable, "-c", "import sys, lit_attrib; assert 'torch' not in sys.modules"], check=True)


def test_the_wheel_holds_all_the_code_and_the_configs():
    for name in ("lit_attrib", "conf"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.as_posix() for path in Path("lit_attrib").rglob("*.*")}
    expected |= {f"lit_attrib/{path.as_posix()}" for path in Path("conf").rglob("*.yaml")}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


@pytest.mark.parametrize("path", ["own_module", "plain_pytorch", "text_classifier"])
def test_examples_end_in_a_good_lds(path, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{path}.py"), run_name="__main__")
    assert float(re.findall(r"LDS (-?[\d.]+)", capsys.readouterr().out)[-1]) > 0.5


def test_the_linear_probe_on_a_small_backbone(capsys, monkeypatch):
    from transformers import ResNetConfig, ResNetModel

    ResNetModel(ResNetConfig(embedding_size=16, hidden_sizes=[64], depths=[1])).save_pretrained("backbone")
    for number in range(60):
        for split in ("train", "test"):
            picture(f"{split}/{number % 2}/{number}.png")
    monkeypatch.setattr(sys, "argv", ["linear_probe.py", "train", "test", "--backbone=backbone", "--subsets=12"])
    runpy.run_path(str(ROOT / "examples/linear_probe.py"), run_name="__main__")
    assert float(re.findall(r"LDS (-?[\d.]+)", capsys.readouterr().out)[-1]) > 0.3
    bank = lit_attrib.ModelBank("runs/probe")
    assert 10 * bank.paths[0].stat().st_size < (bank.path / "shared.safetensors").stat().st_size
