"""ErrorSliceMonitor under a real Trainer, and the features that it is given."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf import text_format
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from scipy.spatial.distance import pdist
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.projector import ProjectorConfig
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

from lit_attrib import ConfusionMonitor, ErrorSliceMonitor
from lit_attrib.exceptions import InputError
from tests.callbacks.helpers import Echo, overconfident, read_csv, rows, validate
from tests.toys import QUIET, Toy, blobs, loader, smooth_net

X, Y = blobs(40).tensors
NAMES = ["=1+1", "a|b\t<i>猫\n", "$x_1_2$"]


def sliced(module, data, trainer=None, **options):
    """The result, and the features that it came from."""

    class Keeps(ErrorSliceMonitor):
        def _find(self, done):
            self.features = done.features
            return super()._find(done)

    monitor = Keeps(**options).measuring_only()
    validate(monitor, data, module, **trainer or {})
    return monitor.result, monitor.features


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.scored, self.other = smooth_net(), smooth_net()

    def forward(self, x):
        return [self.scored(x), self.other(x)][0]


class Functional(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_features_are_the_input_of_the_layer_that_made_the_logits():
    module = Toy(make_net=TwoTowers)
    found, features = sliced(module, rows(X, Y.index_fill(0, torch.tensor(3), -100), 7, shuffle=True))
    assert found.features_from == "the input of net.scored.2" and found.index.tolist() == [0, 1, 2, *range(4, 40)]
    torch.testing.assert_close(features, module.net.scored[:2](X)[found.index].detach())
    assert not any(layer._forward_hooks for layer in module.modules())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_network_in_mixed_precision():
    module = Toy()
    expected = module.net[:2](X).detach()
    module.net = torch.compile(module.net, backend="eager", fullgraph=True)
    validate([], rows(X, Y), module)  # compiled before we look
    found, features = sliced(module, rows(X, Y), {"precision": "bf16-mixed"})
    assert found.features_from == "the input of net.2"
    torch.testing.assert_close(features, expected, atol=0.03, rtol=0)


def test_a_convolutional_head_gives_its_pooled_input():
    net = nn.Sequential(nn.Conv2d(1, 6, 3), nn.Conv2d(6, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    images = torch.rand(40, 1, 5, 5)
    _, features = sliced(Toy(make_net=lambda: net), rows(images, Y))
    torch.testing.assert_close(features, net[0](images).mean(dim=(2, 3)).detach())


def test_without_layers_the_pixels_are_kept_in_bounded_width_at_their_distances():
    images = torch.rand(40, 3, 50, 50) + torch.rand(40, 1, 1, 1)
    found, features = sliced(Toy(make_net=lambda: Functional(lambda x: x.mean(dim=(2, 3)))), rows(images, Y))
    assert found.features_from == "the inputs" and features.shape == (40, 512)
    np.testing.assert_allclose(pdist(features), pdist(images.flatten(1)), rtol=0.15)


def test_tokens_are_no_features():
    found, _ = sliced(Toy(make_net=lambda: Functional(lambda x: x.float())), rows(torch.randint(9, (40, 3)), Y))
    assert found.features_from == "the predicted probabilities"


def test_batches_order_and_repeats_change_nothing():
    z, y = overconfident(200)
    plain, _ = sliced(Echo(), rows(z, y, 200))
    other, _ = sliced(Echo(), rows(z, y, 7, sampler=[*torch.randperm(200).tolist(), *range(50)]))
    assert plain.slices == other.slices and np.array_equal(plain.repair.predictions, other.repair.predictions)


def test_one_logit_is_judged_at_its_threshold():
    z, y = X[:, :1], (Y == 0).float()[:, None]
    found, _ = sliced(Echo(F.binary_cross_entropy_with_logits), rows(z, y), threshold=0.8)
    assert found.predictions.tolist() == (z.sigmoid() > 0.8)[:, 0].tolist()


def test_an_axis_for_a_single_task_changes_nothing():
    class OneTask(Toy):
        def validation_step(self, batch, batch_idx):
            return F.cross_entropy(self.net(batch[0])[:, None].mT, batch[1])

    module, flat = OneTask(), Toy()
    flat.net = module.net
    found, features = sliced(module, rows(X, Y[:, None], 7))
    assert found.slices == sliced(flat, rows(X, Y, 7))[0].slices
    torch.testing.assert_close(features, module.net[:2](X).detach())


def test_what_a_user_finds_after_two_validations():
    labels, dark = torch.arange(300) % 3, torch.arange(300) % 5 == 0
    images = torch.randint(40, (300, 3, 6, 8)) + 200 * F.one_hot(torch.where(dark, 0, labels))[:, :, None, None]
    images[dark] //= 4  # these all look like class 0
    monitor, other = ErrorSliceMonitor(class_names=NAMES), ConfusionMonitor(class_names=NAMES).measuring_only()
    trainer = Trainer(callbacks=[other, monitor], **QUIET | {"logger": TensorBoardLogger(".", "", "log")})
    module = Toy(make_net=lambda: Functional(lambda x: x.mean(dim=(2, 3))))
    for _ in range(2):
        trainer.validate(module, rows(images / 255, labels), verbose=False)
    found, folder = monitor.result, Path("log/diagnostics/val_epoch000_step0")
    assert monitor.table is other.table and dark[found.members(found.weak[0].number)].all()
    assert {path.name for path in folder.glob("*.png")} == {"slices_map.png", "slices_exemplars.png"}
    lines = read_csv(f"{folder.name}/slices.csv")
    assert [int(line["errors"]) for line in lines] == [one.errors for one in found.slices]
    assert lines[0]["prediction"] == "'=1+1"

    events = EventAccumulator("log").Reload()
    assert set(events.Tags()["images"]) == {"0_summary/card", "val_slices/map", "val_slices/exemplars"}
    assert events.Scalars("val_slices/weak")[0].value == len(found.weak)
    html = markdown_to_safe_html(events.Tensors("val_slices/weakest/text_summary")[0].tensor_proto.string_val[0])
    assert html.count("<tr>") == 1 + sum(one.errors > 0 for one in found.slices) and "<i>" not in html

    first, second = text_format.Parse(Path("log/projector_config.pbtxt").read_text(), ProjectorConfig()).embeddings
    assert first.tensor_name != second.tensor_name and list(first.sprite.single_image_dim) == [8, 8]
    np.testing.assert_allclose(np.loadtxt(Path("log", second.tensor_path)), found.clusters.points)
    header, *facts = (line.split("\t") for line in Path("log", first.metadata_path).read_text("utf-8").splitlines())
    assert [len(row) for row in facts] == [len(header)] * 300 and facts[1][:3] == ["a|b <i>猫"] * 2 + ["right"]
    sprite = np.asarray(Image.open(Path("log", first.sprite.image_path)))
    assert np.array_equal(sprite[9:15, 8:16], images[19].permute(1, 2, 0))  # 18 to a row, each padded to a square


@pytest.mark.usefixtures("no_pictures")
def test_a_stream_of_texts_gets_its_exemplars_in_a_table():
    class Texts(IterableDataset):
        def __iter__(self):
            return ((f"text {number}", X[number, :3], Y[number]) for number in range(40))

    class Reads(Echo):
        def validation_step(self, batch, batch_idx):
            F.cross_entropy(*batch[1:])

    validate(ErrorSliceMonitor(), DataLoader(Texts(), 8), Reads())
    lines = read_csv("slices_exemplars.csv")
    assert lines and all(line["text"] == f"text {line['index']}" for line in lines)
    assert all(X[int(line["index"]), :3].argmax() != Y[int(line["index"])] for line in lines)


@pytest.mark.usefixtures("no_pictures")
def test_training_stays_bit_identical():
    def outcome(*callbacks):
        torch.manual_seed(0)
        np.random.seed(0)
        module = Toy(make_net=lambda: nn.Sequential(nn.Dropout(0.2), smooth_net()))
        trainer = Trainer(callbacks=list(callbacks), max_epochs=3, **QUIET)
        trainer.fit(module, loader(shuffle=True), loader(70, seed=1, shuffle=True))
        return module.state_dict(), torch.get_rng_state(), np.random.random()

    torch.testing.assert_close(outcome(ErrorSliceMonitor(every_n_epochs=2)), outcome(), rtol=0, atol=0)
    assert len(list(Path("diagnostics").glob("*/slices.csv"))) == 3


def test_of_a_fit_only_the_last_pass_goes_to_the_projector(no_pictures):
    options = QUIET | {"logger": TensorBoardLogger(".", "", "log")}
    Trainer(callbacks=[ErrorSliceMonitor(every_n_epochs=1)], max_epochs=3, **options).fit(Toy(), loader(), loader(40))
    assert [path.parent.name for path in Path("log").rglob("tensors.tsv")] == ["val_epoch002_step24"]


@pytest.mark.parametrize(
    ("data", "loss", "reason"),
    [
        (rows(X, (X > 1).float()), F.binary_cross_entropy_with_logits, "one label per sample"),
        (rows(X.view(10, 4, 5), Y.view(10, 4)), lambda z, y: F.cross_entropy(z.mT, y), "one label per sample"),
        (rows(X, Y), lambda z, y: F.cross_entropy(z.repeat(2, 1), y.repeat(2)), "both halves"),
        (rows(X[:3], Y[:3]), F.cross_entropy, "at least 4"),
    ],
)
@pytest.mark.filterwarnings("ignore:The rows that the step scores")
def test_what_cannot_be_sliced_is_named_and_the_evaluation_goes_on(data, loss, reason):
    monitor = ErrorSliceMonitor()
    with pytest.warns(UserWarning, match=reason):
        assert np.isnan(validate(monitor, data, Echo(loss))["repair_gain"]) and monitor.result is None


def test_a_model_cannot_lose_its_weak_slices_to_nan_outputs():
    z, y = overconfident(200)
    z[z.argmax(1) != y] = torch.nan
    with pytest.warns(UserWarning, match="NaN or infinite logit"):
        assert np.isnan(validate(ErrorSliceMonitor().measuring_only(), rows(z, y))["weak"])


@pytest.mark.parametrize("options", [{"n_clusters": 0}, {"n_clusters": 2.5}, {"reduction": "umap"}, {"seed": -1}])
def test_bad_options_fail_in_the_constructor(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ErrorSliceMonitor(**options)


def test_scikit_learn_waits_until_slices_are_computed():
    code = "import sys, lit_attrib.mistakes.slice_summaries; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
