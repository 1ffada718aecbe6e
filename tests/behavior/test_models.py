"""Models as people write them."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from torch import nn
from torch.nn import functional as F

from lit_attrib import behavior
from lit_attrib.behavior import Model
from lit_attrib.exceptions import InputError
from tests.behavior.helpers import only, suite_of, write

ROWS = np.random.default_rng(0).normal(size=(6, 5)).round(2)


def cases(model, rows=None):
    """What the model was found to say of each row."""
    rows = ROWS.tolist() if rows is None else rows
    test = only(behavior.run(suite_of("inv", [[row, row] for row in rows]), model))
    found = [test.case(number) for number in range(len(rows))]
    return [case.predictions[0] for case in found], [case.probabilities[0] for case in found]


def assert_says(model, probabilities, classes=None):
    probabilities = probabilities.detach().numpy() if torch.is_tensor(probabilities) else probabilities
    labels = probabilities.argmax(axis=1) if classes is None else classes[probabilities.argmax(axis=1)]
    assert cases(model) == (labels.tolist(), pytest.approx(probabilities.max(axis=1), abs=1e-6))


def lit(outputs=3, **methods):
    module = type("Lit", (LightningModule,), methods)()
    module.net = nn.Linear(5, outputs)
    return module


def plain_forward(self, x):
    return self.net(x)


def step(loss):
    return lambda self, batch, batch_idx: loss(self, *batch)


X = torch.tensor(ROWS, dtype=torch.float32)
CROSS_ENTROPY = step(lambda self, x, y: F.cross_entropy(self(x), y))


@pytest.mark.parametrize("batch_size", [5, 256])
@pytest.mark.parametrize(
    ("methods", "scale"),
    [
        ({"forward": plain_forward}, 1),
        ({"forward": plain_forward, "validation_step": CROSS_ENTROPY}, 1),
        ({"training_step": step(lambda self, x, y: F.cross_entropy(self.net(x).squeeze(), y))}, 1),
        ({"forward": lambda self, x, y: F.cross_entropy(self.net(x), y), "test_step": step(nn.Module.__call__)}, 1),
        ({"forward": lambda self, x: x, "validation_step": step(lambda s, x, y: F.cross_entropy(s.net(x), y))}, 1),
        ({"forward": plain_forward, "validation_step": step(lambda s, x, y: F.cross_entropy(s(3 * x), y))}, 3),
        ({"forward": lambda self, x: self.net(x).softmax(1), "validation_step": CROSS_ENTROPY}, 1),
        ({"forward": plain_forward, "on_after_batch_transfer": lambda s, batch, _: (2 * batch[0], batch[1])}, 2),
        (
            {
                "forward": plain_forward,
                "validation_step": step(lambda s, x, y: F.cross_entropy(s(x) - F.one_hot(y, 3), y)),
            },
            1,
        ),
    ],
    ids=["no step", "usual", "no forward", "loss", "features", "step scales", "softmax", "hook", "margin"],
)
def test_a_lightning_module_is_read_as_its_step_reads_it(methods, scale, batch_size):
    module = lit(**methods)
    assert_says(Model(module, batch_size=batch_size), module.net(scale * X).softmax(1))


@pytest.mark.parametrize(
    ("prepare", "unpack"),
    [
        (None, lambda batch: (batch["image"], batch["label"])),
        (None, lambda batch: (lambda x, y, index: (x, y))(*batch)),
        (lambda rows: {"x": torch.tensor(np.array(rows)).float()}, lambda batch: (batch["x"], batch["target"])),
    ],
    ids=["dict", "triple", "keywords"],
)
def test_a_step_that_changes_its_inputs_is_followed_in_any_usual_batch(prepare, unpack):
    def validation_step(self, batch, batch_idx):
        x, y = unpack(batch)
        return F.cross_entropy(self(3 * x), y)

    module = lit(forward=plain_forward, validation_step=validation_step)
    assert_says(Model(module, prepare=prepare), module.net(3 * X).softmax(1))


def test_a_datamodules_hook_and_classes_and_later_weights():
    class Data(LightningDataModule):
        classes = np.array(["a", "b", "c"])

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] * (9 if self.trainer.training else -1), batch[1]

    module = lit(forward=plain_forward, validation_step=CROSS_ENTROPY)
    model = Model(module, datamodule=Data())
    for _ in range(2):
        assert_says(model, module.net(-X).softmax(1), Data.classes)
        module.net.reset_parameters()


def test_the_loss_tells_one_logit_from_a_probability_and_from_a_value():
    with_logits = step(lambda s, x, y: F.binary_cross_entropy_with_logits(s(x), y))
    logit = lit(1, forward=plain_forward, validation_step=with_logits)
    on_probabilities = step(lambda s, x, y: F.binary_cross_entropy(s(x), y))
    sigmoid = lit(1, forward=lambda s, x: s.net(x).sigmoid()[:, 0], validation_step=on_probabilities)
    for module in (logit, sigmoid):
        p = module.net(X).sigmoid()
        assert_says(module, torch.cat([1 - p, p], dim=1))
    value = lit(1, forward=lambda s, x: s.net(x).sigmoid(), validation_step=step(lambda s, x, y: F.mse_loss(s(x), y)))
    assert cases(value)[0] == pytest.approx(value(X)[:, 0].tolist())
    in_own_units = step(lambda s, x, y: F.mse_loss(s.net(x), y / 100))
    with pytest.raises(InputError, match="different values"):
        cases(lit(1, forward=lambda s, x: 100 * s.net(x), validation_step=in_own_units))
    with pytest.raises(InputError, match="scores 3 outputs apart"):
        cases(lit(3, forward=plain_forward, validation_step=with_logits))


def test_a_language_model_is_judged_on_one_token_or_refused_on_its_first_batch():
    def every_token(module, batch, batch_idx):
        return F.cross_entropy(module.net(batch[0][:, :-1]).flatten(0, 1), batch[0][:, 1:].flatten())

    module = lit(3, forward=lambda s, x: s.net(x)[:, -1], validation_step=every_token)
    module.net, tokens = nn.Embedding(3, 3), [[0, 1, 2, 2], [2, 2, 0, 1], [1, 1, 1, 0]]
    expected = module.net.weight[[2, 1, 0]].argmax(1).tolist()
    assert cases(module, tokens)[0] == expected
    batches = []
    with pytest.raises(InputError, match=r"\(4, 3\) numbers per input"):
        cases(Model(lambda rows: batches.append(rows) or module.net(torch.tensor(rows)), batch_size=1), tokens)
    assert len(batches) == 1


def test_eval_mode_without_gradients_and_each_layers_mode_comes_back():
    net = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3).eval(), nn.Dropout(0.5)).double()
    gradients = []
    net.register_forward_hook(lambda *_: gradients.append(torch.is_grad_enabled()))
    assert_says(net, net[:2](X.double()).softmax(1))
    with pytest.raises(InputError, match="fails on all"):
        cases(net, ["text"])
    assert [layer.training for layer in net.modules()] == [True, True, False, True] and gradients == [False]


def test_a_layer_that_acts_on_its_mode_is_told():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    cases(layer := Merging(5, 2))
    assert layer.training and not layer.merged


def test_keyword_inputs_token_ids_and_named_logits():
    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.bag = nn.EmbeddingBag(9, 2)

        def forward(self, ids, weight):
            return {"logits": self.bag(ids) * weight[:, None]}

    net = Text()
    expected = (2.5 * net.bag(torch.tensor([[1, 8]]))).softmax(1).max().item()
    assert cases(net, [{"weight": 2.5, "ids": [1, 8]}])[1] == pytest.approx([expected])


def test_scikit_learn_estimators():
    frame, labels = pd.DataFrame(ROWS, columns=list("edcba")), np.array([3, 1, 2, 3, 1, 2])
    scores = LogisticRegression().fit(frame, labels)
    assert_says(scores, scores.predict_proba(frame), scores.classes_)
    assert cases(scores, frame[list("abcde")].to_dict("records")) == cases(scores)
    bare = RidgeClassifier().fit(ROWS, labels % 2 / 1)
    assert cases(bare)[0] == bare.predict(ROWS).tolist()
    trees = HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=1).fit(ROWS, labels / 4)
    assert cases(trees, [[None, 0, 0, 0, 0]])[0] == trees.predict([[np.nan, 0, 0, 0, 0]]).tolist()


def test_a_module_behind_a_function_is_in_eval_mode_too():
    class Net(nn.Sequential):
        def answer(self, rows):
            return self(torch.tensor(rows))

    net, suite = Net(nn.Linear(5, 3), nn.BatchNorm1d(3)), suite_of("inv", [ROWS[:2].tolist()])
    behavior.run(suite, net.answer)
    assert net.training and net[1].num_batches_tracked == 0
    write(
        "conf.py",
        "import torch\nnet = torch.nn.Dropout()\npredict = lambda rows: [1 // (not net.training)] * len(rows)",
    )
    assert only(behavior.run(suite, "conf.py")).errored == 0


def test_judges_from_a_package_count_in_every_run_and_a_stray_one_warns():
    write("own_judges/strict.py", "@register('inv')\ndef never(case):\n    return False")
    write("conf.py", "from own_judges import strict\npredict = lambda rows: [0] * len(rows)")
    suite = suite_of("inv", [[1, 2]])
    assert [only(behavior.run(suite, "conf.py")).failed for _ in range(2)] == [1, 1]
    with pytest.warns(UserWarning, match="pass judges="):
        behavior.register("inv")(bool)
