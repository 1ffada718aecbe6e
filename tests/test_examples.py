import re
import runpy
import sys
from pathlib import Path

import pytest

import lit_attrib
from tests.run.test_evaluate import picture

ROOT = Path(__file__).resolve().parents[1]
pytestmark = pytest.mark.usefixtures("one_core")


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


def test_the_regression_mends_its_wrong_targets(capsys):
    names = runpy.run_path(str(ROOT / "examples/regression.py"), run_name="__main__")
    assert (names["edits"].frame["index"].head(40) < 40).mean() > 0.9
    assert "The edits helped." in capsys.readouterr().out


def test_the_language_model_on_a_small_one(capsys, monkeypatch):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    Path("text.txt").write_text(text := " ".join(map(str, range(200))))
    (letters := ByteLevelBPETokenizer()).train_from_iterator([text], vocab_size=256, show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained("small")
    GPT2LMHeadModel(GPT2Config(vocab_size=256, n_positions=24, n_embd=8, n_layer=1, n_head=1)).save_pretrained("small")
    monkeypatch.setattr(sys, "argv", ["language_model.py", "text.txt", "--model=small"])
    names = runpy.run_path(str(ROOT / "examples/language_model.py"), run_name="__main__")
    assert names["blamed"]["text"].strip() in text and "worst_spans.png" in capsys.readouterr().out
    assert names["by_token"]["score"].abs().sum() > 0
