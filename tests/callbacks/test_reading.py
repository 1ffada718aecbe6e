"""Labels and outputs that could be misread, through a Trainer and through `prediction_table`."""

import math

import pytest
import torch
from sklearn import metrics as sk
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchmetrics.classification import MulticlassAccuracy

from lit_attrib import ClassificationMonitor, Diagnostics, ErrorSliceMonitor, prediction_table
from lit_attrib.exceptions import InputError
from tests.callbacks.helpers import Echo, no_loss, overconfident, rows, validate

pytestmark = pytest.mark.usefixtures("no_pictures")
Z, Y = overconfident(60)
ONE_HOT = F.one_hot(Y).double()
bce = F.binary_cross_entropy_with_logits


def recorded(outputs, labels, loss=no_loss, batch_size=8, **options):
    monitor = ClassificationMonitor(**options).measuring_only()
    validate(monitor, rows(outputs, labels, batch_size), Echo(loss))
    return monitor.table


def one_by_one(outputs, labels, **options):
    return recorded(outputs, labels, batch_size=1, **options)


@pytest.fixture(params=[prediction_table, recorded, one_by_one])
def read(request):
    return request.param


@pytest.mark.parametrize("labels", [ONE_HOT, ONE_HOT.long(), ONE_HOT.bool(), 0.9 * ONE_HOT + 0.025, (1 + ONE_HOT) / 5])
def test_labels_that_are_all_one_hot_are_classes(labels, read):
    table = read(Z, labels)
    assert table.task == "multiclass" and torch.equal(table.labels, Y)


def test_a_single_row_with_two_labels_or_none_makes_all_multi_label(read):
    for last in ([1.0, 1, 0, 0], [0.0, 0, 0, 0]):
        labels = torch.cat([ONE_HOT[:-1], torch.tensor([last])])
        table = read(Z, labels)
        assert table.task == "multilabel" and table.labels.tolist() == labels.tolist()


def test_one_hot_labels_under_a_softmax_of_the_steps_own():
    labels = ONE_HOT.index_fill(0, torch.tensor(30), 0)  # which such a loss leaves out
    table = recorded(Z, labels, lambda z, y: -(y * z.log_softmax(1)).sum())
    assert table.task == "multiclass" and torch.equal(table.labels, Y[table.index]) and len(table) == 59


def test_a_step_that_ranks_its_labels_is_still_multi_label():
    labels = torch.cat([ONE_HOT[:30], (Z[30:] > 0).double()])
    assert recorded(Z, labels, lambda z, y: z.topk(2)).labels.tolist() == labels.tolist()


def test_one_hot_labels_stay_separate_answers_where_the_outputs_are(read):
    assert read(Z.sigmoid(), ONE_HOT).task == read(Z, ONE_HOT, task="multilabel").task == "multilabel"
    assert read(Z.softmax(1), ONE_HOT).task == "multiclass"


def test_binary_cross_entropy_shows_separate_answers_unless_the_task_is_given():
    assert recorded(Z, ONE_HOT, bce).task == "multilabel"
    assert torch.equal(recorded(Z, ONE_HOT, bce, task="multiclass").labels, Y)


@pytest.mark.parametrize("shape", [(60,), (60, 4)])
def test_smoothed_answers_count_as_the_nearer_one(shape):
    z, y = Z.flatten()[: math.prod(shape)].view(shape), torch.rand(shape) > 0.5
    smoothed, task = 0.1 + 0.8 * y.double(), "binary" if len(shape) == 1 else "multilabel"
    tables = [prediction_table(z, smoothed), recorded(z, smoothed, task=task)]
    tables += [recorded(z, smoothed, loss) for loss in (bce, lambda z, y: (z.sigmoid() - y).square())]
    assert all(table.task == task and table.labels.tolist() == y.tolist() for table in tables)
    with pytest.raises(InputError, match=r"regression.*task="):
        recorded(z, smoothed)


@pytest.mark.parametrize("names", [[-1, 0, 1, 2], [1, 2, 3, 4], [40, 30, 20, 10], ["-2", "-1", "0", "1"], [0, 1, 2, 3]])
def test_labels_may_be_numeric_class_names_or_still_class_numbers(names, read):
    for labels in (torch.tensor([int(name) for name in names])[Y], Y):
        table = read(Z, labels, class_names=names)
        assert torch.equal(table.labels, Y) and table.class_names == [str(name) for name in names]


def test_names_that_only_look_like_numbers_leave_the_labels_alone(read):
    assert torch.equal(read(Z, Y, class_names=["0", "1", "10", "2"]).labels, Y)


def test_a_loss_call_shows_that_its_labels_are_class_numbers():
    assert torch.equal(recorded(Z, Y, F.cross_entropy, class_names=[3, 2, 1, 0]).labels, Y)


def test_an_ignored_name_is_an_ignored_class(read):
    table = read(Z, Y - 1, class_names=[-1, 0, 1, 2], ignore_index=0)
    assert table.ignored_classes == [1] and torch.equal(table.labels, Y[Y != 1])


def test_minus_one_is_a_class_beside_one_and_unknown_beside_zero(read):
    signs = 2 * (Y > 1) - 1
    assert read(Z[:, 0], signs).labels.tolist() == (Y > 1).tolist()
    signs[-1] = 0
    assert read(Z[:, 0], signs).index.tolist() == (signs >= 0).nonzero()[:, 0].tolist()


def test_the_wrong_number_of_class_names_shows_in_the_first_batch():
    seen = []
    with pytest.raises(InputError, match="3 names for 4 classes"):
        recorded(Z, Y, lambda z, y: seen.append(z), class_names="abc")
    assert len(seen) == 1


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("head", [nn.Identity(), nn.Sigmoid()])
def test_outputs_between_zero_and_one_are_what_the_last_layer_made_them(head, columns):
    module, x = Echo(no_loss), torch.rand(60, columns) / 2
    module.net = nn.Sequential(nn.Linear(columns, columns), head)
    nn.init.eye_(module.net[0].weight), nn.init.zeros_(module.net[0].bias)
    labels, monitor = torch.rand(60, columns) > 0.1, ClassificationMonitor()
    assert validate(monitor, rows(x, labels), module)["accuracy"] == pytest.approx(labels.double().mean())
    torch.testing.assert_close(monitor.table.logits.float(), x)


def test_a_later_pass_can_show_that_outputs_were_never_probabilities():
    monitor, y = ClassificationMonitor(), Y == 0
    validate(monitor, [rows(Z[:, 0].sigmoid(), y), rows(Z[:, 0], y)], Echo(no_loss))
    assert torch.equal(monitor.tables[1].logits[:, 0], Z[:, 0])


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_probabilities_are_probabilities(decimals, read):
    p = torch.randn(60, 10).softmax(1).round(decimals=decimals)
    confidence = read(p, p.argmax(1)).to_frame()["confidence"]
    assert confidence.tolist() == pytest.approx((p.amax(1) / p.sum(1)).tolist(), abs=1e-6)


class Graph(Echo):
    """Scores the nodes that `batch["scored"]` picks."""

    def __init__(self, score):
        super().__init__()
        self.net, self.score = nn.Linear(4, 4, dtype=torch.float64), score

    def validation_step(self, batch, batch_idx):
        self.score(self.net(batch["x"])[batch["scored"]], batch["y"][batch["scored"]])


SCORES = {"loss": F.cross_entropy, "metric": MulticlassAccuracy(4), "by hand": lambda z, y: z.argmax(1) == y}


def assert_scored(monitor, module, scored):
    expected = sk.confusion_matrix(Y[scored], module.net(Z[scored]).argmax(1), labels=range(4))
    assert monitor.matrix.tolist() == expected.tolist()


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("pick", [lambda n: slice(n), lambda n: torch.arange(3 * n) < n], ids=["slice", "mask"])
def test_only_the_leading_rows_count_where_the_others_are_their_neighbours(pick, score):
    def with_neighbours(own):
        nodes = torch.tensor(own).repeat(3) + 20 * torch.arange(3).repeat_interleave(len(own))
        return {"x": Z[nodes], "y": Y[nodes], "scored": pick(len(own))}

    monitor, slicer, module = Diagnostics(), ErrorSliceMonitor().measuring_only(), Graph(SCORES[score])
    validate([monitor, slicer], DataLoader(range(20), 8, collate_fn=with_neighbours), module)
    assert_scored(monitor, module, slice(20))
    assert monitor.table.index.tolist() == slicer.result.index.tolist() == list(range(20))


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("options", [{"batch_size": None}, {"collate_fn": lambda graphs: graphs[0]}])
def test_only_the_masked_nodes_of_one_graph_count(options, score):
    monitor, module, mask = Diagnostics(), Graph(SCORES[score]), torch.rand(60) < 0.4
    with pytest.warns(UserWarning, match="not the loader's samples"):
        validate(monitor, DataLoader([{"x": Z, "y": Y, "scored": mask}], **options), module)
    assert_scored(monitor, module, mask)
    assert "index is -1" in monitor.table.caveats[0]


@pytest.mark.parametrize("score", SCORES)
def test_masked_samples_are_left_out_and_the_others_keep_their_indices(score):
    monitor, module, mask = Diagnostics(), Graph(SCORES[score]), torch.arange(60) % 3 > 0
    validate(monitor, DataLoader([{"x": Z[n], "y": Y[n], "scored": mask[n]} for n in range(60)], 8), module)
    assert_scored(monitor, module, mask)
    assert monitor.table.index.tolist() == mask.nonzero()[:, 0].tolist()
