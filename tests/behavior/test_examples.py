"""The three examples and the experiment."""

import json
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_attrib import behavior
from lit_attrib.data import MNIST5k
from lit_attrib.models import CNN
from lit_attrib.reports.writer import ReportWriter
from tests.behavior.helpers import generated, only, suite_of
from tests.run.conftest import run  # noqa: F401

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SMALL = "+experiment=behavior_mnist trainer.max_epochs=1 trainer.accelerator=cpu data.train_size=1500 output_dir=out"


def test_the_table_example_and_its_monotone_twin():
    suite = behavior.generate(EXAMPLES / "behavior_table")
    free = behavior.run(EXAMPLES / "behavior_table")
    monotone = behavior.run(suite, EXAMPLES / "behavior_table/monotone_conf.py")
    directional = [test for test in free.tests.values() if test.test_type == "directional"]
    assert all(test.failed and not monotone.tests[test.id].failed for test in directional)
    assert len(behavior.compare(free, monotone).newly_fixed) >= sum(test.failed for test in directional)


def test_the_image_example(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that the example's own setting is undone
    behavior.generate(EXAMPLES / "behavior_images")
    rates = {
        name.partition("::")[2]: test.failure_rate
        for name, test in behavior.run(EXAMPLES / "behavior_images").tests.items()
    }
    assert rates["test_clean_digits"] < 0.1 and rates["test_rotation[5]"] < 0.04 < rates["test_rotation[20]"]


def test_the_sentiment_example_on_a_small_model_of_the_same_name():
    from transformers import DistilBertConfig, DistilBertForSequenceClassification, DistilBertTokenizer, pipeline

    folder = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "that", "was", "excellent", "awful", "album"]
    Path("vocab.txt").write_text("\n".join(words))
    tokenizer = DistilBertTokenizer("vocab.txt")
    sizes = {"vocab_size": 10, "dim": 8, "n_layers": 1, "n_heads": 1, "hidden_dim": 8, "initializer_range": 0.5}
    net = DistilBertForSequenceClassification(DistilBertConfig(id2label={0: "NEGATIVE", 1: "POSITIVE"}, **sizes)).eval()
    for part in (tokenizer, net):
        part.save_pretrained(folder)
    behavior.generate(EXAMPLES / "behavior_sentiment")
    results = behavior.run(EXAMPLES / "behavior_sentiment")
    assert not any(test.errored for test in results.tests.values())
    case = results.tests["test_reviews.py::test_an_added_complaint"].case(0)
    expected = [
        net(tokenizer(one, return_tensors="pt").input_ids).logits.softmax(1)[0, 1].item() for one in case.inputs
    ]
    assert case.probabilities == pytest.approx(expected, abs=1e-5)

    scorer = DistilBertForSequenceClassification(DistilBertConfig(num_labels=1, **sizes)).eval()
    model = behavior.Model(pipeline("text-classification", scorer, tokenizer=tokenizer), outputs="probabilities")
    case = only(behavior.run(suite_of("dir", [["awful", "album"]], direction="up", target=1), model)).case(0)
    assert case.probabilities[0] == pytest.approx(scorer(torch.tensor([[2, 8, 3]])).logits.sigmoid().item(), abs=1e-5)


def test_the_experiment(run, monkeypatch, capsys):  # noqa: F811
    monkeypatch.setattr(ReportWriter, "figure", lambda *args: None)
    run(f"{SMALL} data.num_queries=60 ~behavior.tests.noise behavior.tests.dim=null")
    cnn, data = CNN.load_from_checkpoint("out/model.ckpt"), MNIST5k(num_queries=60)
    data.setup("test")
    digits = data.query_set.tensors[0]
    before, after = (cnn(x).softmax(1) for x in (digits, digits[..., [0, 0, *range(26)]]))
    top, labels = before.max(1)
    failed = ((after.argmax(1) != labels) & ((top - after[torch.arange(60), labels]).abs() > 0.1)).sum().item()

    found = json.loads(Path("out/results.json").read_text())["behavior"]["tests"]
    assert list(found) == [f"config.py::{name}" for name in ("rotate", "shift", "blur")]
    assert found["config.py::shift"]["failed"] == failed > 0
    events = EventAccumulator("out").Reload()
    for tag in ("val_behavior_tests/config_shift", "behavior_tests/config_shift"):
        assert events.Scalars(tag)[-1].value == pytest.approx(failed / 60)
    assert f"{failed / 60:.1%} (" in capsys.readouterr().out
    assert behavior.run("out/behavior/suite", cnn).tests["config.py::shift"].failed == failed


def test_the_experiment_with_a_suite_of_ones_own_and_with_mistakes(run):  # noqa: F811
    generated("@mark.unit\ndef test_x(): return [Example([9, 0, 0, 0, 0], 0), Example([9, 0, 0, 0, 0], 1)]")
    own = "model=custom model._target_=tests.toys.Toy data=custom data._target_=tests.toys.Blobs trainer.max_epochs=2"
    run(f"stages=behave callbacks=none {own} behavior.suite=suite +behavior.model.batch_size=1 output_dir=out")
    assert json.loads(Path("out/results.json").read_text())["behavior"]["failure_rate"] == 0.5
    for mistake, message in [("+behavior.sample=1", "Did you mean samples"), ("", "no suite to run")]:
        with pytest.raises(SystemExit, match=message):
            run(f"stages=behave callbacks=behavior {own} {mistake}")
