"""Two real gloo processes. They run all cases once, because starting them takes longer than any case."""

import itertools
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.overrides.distributed import UnrepeatedDistributedSampler
from sklearn import metrics as sk
from torch.nn import functional as F
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

from lit_attrib import Diagnostics, ErrorSliceMonitor, ExpectedCalibrationError, LabelMonitor, ThresholdStopping
from lit_attrib.callbacks import summarising
from lit_attrib.mistakes.slice_summaries import sample_rows
from lit_attrib.reports.writer import ReportWriter
from tests.callbacks import test_labels
from tests.callbacks.helpers import Echo, overconfident, rows, validate
from tests.tasks.modules import flat_cross_entropy
from tests.tasks.test_figures import PIXELS, TOKENS, VALUES, assert_figures, masked_error

Z, Y = overconfident(101)
SEVEN = 5 * torch.eye(4)[[1, 2, 0, 0, 0, 0, 0]], [0, 2, 0, 0, 0, 0, 0]  # sample 0 is wrong; only rank 1 sees class 2
OTHER_TASKS = {
    "tokens": (TOKENS, flat_cross_entropy),
    "pixels": (PIXELS, F.cross_entropy),
    "regression": (VALUES, masked_error),
}
CALLS = itertools.count()
pytestmark = pytest.mark.usefixtures("no_pictures")


class Stream(IterableDataset):
    def __iter__(self):
        return zip(Z, Y, strict=True)


class Synced(Echo):
    """Has a collective in every step, so a rank that stopped alone would break the other."""

    def __init__(self):
        super().__init__()
        self.weight, self.ece = torch.nn.Parameter(torch.zeros(1)), ExpectedCalibrationError()

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.ece.update(*batch)
        self.log("own/ece_metric", self.ece)
        self.log("own/zero", 0.0, on_step=True, sync_dist=True)


def sorted_by_first_logit(samples):
    return default_collate(sorted(samples, key=lambda sample: sample[0][0]))


def twice(logits, labels):
    return F.cross_entropy(logits.repeat(2, 1), labels.repeat(2))


def unnamed_cases():
    """Sample 0 is the padding. It shares its batch, except at size 5."""
    return {
        "sorted": (rows(Z, Y, 8, collate_fn=sorted_by_first_logit), Echo),
        "sorted alone": (rows(Z, Y, 5, collate_fn=sorted_by_first_logit), Echo),
        "unlabelled": (rows(Z, Y.index_fill(0, torch.tensor(0), -100), 8, collate_fn=sorted_by_first_logit), Echo),
        "doubled": (rows(Z, Y, 8), lambda: Echo(twice)),
    }


class Own(Dataset):
    """Rows of a rank's own, with their files' names. If `hidden`, it cannot be read twice alike."""

    def __init__(self, rows, hidden=False):
        self.rows, self.hidden, self.paths = rows, hidden, [f"{row}.png" for row in rows]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return Z[self.rows[index]] + self.hidden * 1e-15 * next(CALLS), Y[self.rows[index]]


class OwnStream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return zip(Z[self.rows], Y[self.rows], strict=True)


class Sorted(BatchSampler):
    """Moves the padding, a second sample 0, from the end to the start."""

    def __iter__(self):
        return iter(BatchSampler(sorted(self.sampler), self.batch_size, False))


def shardings(rank):
    """Ways in which two ranks cover the first 100 rows without Lightning's help."""
    whole, half = TensorDataset(Z[:100], Y[:100]), list(range(50 * rank, 50 * rank + 50))
    overlapping, shuffled = list(range(40 * rank, 40 * rank + 60)), np.random.default_rng(rank).permutation(100)
    return {
        "equal datasets": DataLoader(Own(half), 8),
        "unequal datasets": DataLoader(Own([range(70), range(70, 100)][rank]), 8),
        "unreadable datasets": DataLoader(Own(half, hidden=True), 8),
        "one unreadable dataset": DataLoader(Own(range(100), hidden=True), 8),
        "subsets": DataLoader(Subset(whole, half), 8),
        "overlapping subsets": DataLoader(Subset(whole, overlapping), 8),
        "overlapping samplers": DataLoader(whole, 8, sampler=overlapping),
        "one rank idle": DataLoader(whole, 8, sampler=[range(100), [0]][rank]),
        "own streams": DataLoader(OwnStream(half), 8),
        "one stream in two orders": DataLoader(OwnStream(shuffled), 8),
    }


def noisy(logits, labels):
    return F.cross_entropy(logits + torch.distributed.get_rank() * 0.1 * torch.randn_like(logits), labels)


def fit_with_label_monitor():
    """Over an odd number of samples, so that one is drawn twice."""
    monitor, data = LabelMonitor(), DataLoader(Subset(test_labels.NUMBERED, range(239)), 60, shuffle=True)
    sums = test_labels.fit(monitor, make_module=test_labels.Numbered, data=data, devices=2, strategy="ddp").sums
    torch.distributed.all_reduce(sums)
    test_labels.assert_same_means(monitor, sums[:239])
    return monitor.edits.dropped


def run_cases():
    def case(name, data, module=Echo, extra=(), **options):
        monitor = Diagnostics(dirpath=name)
        figures = validate([*extra, monitor], data, module(), devices=2, strategy="ddp", **options)
        table = monitor.table
        found[name] = {"figures": figures, "matrix": monitor.matrix.tolist(), "index": table.index.tolist()}
        found[name] |= {"source": table.source_index.tolist(), "paths": table.sources, "caveats": table.caveats}

    found = {}
    case("padded", rows(Z, Y, 8))
    ReportWriter.figure = lambda *args: None  # one case with pictures is enough
    case("seven", rows(*SEVEN, 2))
    case("one", rows(Z[:1], Y[:1]))
    case("unsharded", rows(Z, Y), use_distributed_sampler=False)
    case("stream", DataLoader(Stream(), 8))
    case("repeats", rows(Z, Y, sampler=[3, 3, 5]))
    dataset = TensorDataset(Z[:33], Y[:33])
    case(
        "uneven",
        DataLoader(dataset, 4, sampler=UnrepeatedDistributedSampler(dataset)),
        extra=[ThresholdStopping({"ece": 0.9})],
    )
    case("metric", rows(Z[:100], Y[:100]), Synced)
    z, y = overconfident(800)
    y[::2], y[1::2] = z.argmax(1)[::2], (z.argmax(1)[1::2] + 1) % 4  # only rank 1 sees a reason to stop
    case("stopped", rows(z, y), Synced, [ThresholdStopping({"accuracy": 0.8})])
    case("not stopped", rows(z, y), Synced, [ThresholdStopping({"accuracy": 0.4, "f1": 0.3})])
    rank = torch.distributed.get_rank()
    for name, data in shardings(rank).items():
        case(name, data, use_distributed_sampler=False)
    case("dropout", rows(Z, Y), lambda: Echo(noisy), use_distributed_sampler=False)
    case("dropout stream", DataLoader(Stream(), 8), lambda: Echo(noisy))
    case("regrouped", DataLoader(TensorDataset(Z, Y), batch_sampler=Sorted(range(101), 8, False)))
    case("whole batches", DataLoader(list(zip(Z.split(40), Y.split(40), strict=True)), None))
    case("unequal seeds", rows(Z, Y, sampler=SubsetRandomSampler(range(101), torch.Generator().manual_seed(rank))))
    for name, (data, module) in unnamed_cases().items():
        case(name, data, module)
    slicer = ErrorSliceMonitor(dirpath="sliced")
    case("sliced", rows(Z, Y, 8), extra=[slicer])
    found["sliced"]["samples"] = list(sample_rows(slicer.result))
    summarising.MOST_LOGITS = 1500  # which the two ranks exceed only together
    for kind, (data, loss) in OTHER_TASKS.items():
        found[kind] = validate(Diagnostics(dirpath=kind), rows(*data, 4), Echo(loss), devices=2, strategy="ddp")
    found["labels"] = fit_with_label_monitor()
    Path(f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(found))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("ranks"), Path(__file__).resolve().parents[2]
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    environment = os.environ | loopback | {"PYTHONPATH": str(root), "PL_GLOBAL_SEED": "0"}  # not an earlier test's
    subprocess.run([sys.executable, __file__], cwd=folder, env=environment, check=True, timeout=240)
    return folder


@pytest.fixture(scope="module")
def found(folder):
    first, second = ((folder / f"rank{rank}.json").read_text() for rank in (0, 1))
    assert first == second
    return json.loads(first)


@pytest.mark.parametrize("name", ["padded", "unsharded", "stream", "regrouped"])
def test_two_ranks_give_the_figures_of_one(name, found):
    assert found[name]["index"] == list(range(101))
    assert found[name]["figures"] == pytest.approx(validate(Diagnostics(), rows(Z, Y)), abs=1e-12)


def test_padding_is_not_counted_or_dumped(found, folder):
    assert found["seven"]["matrix"] == [[5, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    assert found["seven"]["figures"]["precision"] == pytest.approx(2 / 3)
    (dump,) = (folder / "seven").glob("*/false_positives.csv")
    assert [line[:6] for line in dump.read_text().splitlines()[1:]] == ["0,0,1,"]
    assert (found["one"]["index"], found["repeats"]["index"], found["uneven"]["index"]) == (
        [0],
        [3, 3, 5],
        list(range(33)),
    )


@pytest.mark.parametrize("name", unnamed_cases())
def test_padding_is_dropped_from_rows_that_have_no_index(name, found):
    (data, module), monitor = unnamed_cases()[name], Diagnostics()
    with pytest.warns(UserWarning, match="not the loader's samples"):
        alone = validate(monitor, data, module())
    assert found[name]["matrix"] == monitor.matrix.tolist()
    assert found[name]["figures"]["nll"] == pytest.approx(alone["nll"], abs=1e-12)


def test_two_ranks_give_the_slices_of_one(found, folder):
    slicer = ErrorSliceMonitor().measuring_only()
    validate(slicer, rows(Z, Y))
    assert found["sliced"]["samples"] == [list(row) for row in sample_rows(slicer.result)]
    assert len(list((folder / "sliced").glob("*/slices.csv"))) == 1


def test_the_metric_class_syncs(found):
    assert found["metric"]["figures"]["ece_metric"] == pytest.approx(found["metric"]["figures"]["ece"], abs=1e-12)


@pytest.mark.parametrize("name", shardings(0))
def test_each_sample_counts_once_however_the_user_has_sharded(name, found):
    assert found[name]["matrix"] == sk.confusion_matrix(Y[:100], Z[:100].argmax(1)).tolist()
    assert found[name]["figures"]["nll"] == pytest.approx(F.cross_entropy(Z[:100], Y[:100]).item())
    assert sorted(found[name]["source"]) == list(range(100)) and len(set(found[name]["index"])) == 100


def test_another_ranks_own_samples_keep_their_files_and_inputs(found, folder):
    assert found["unequal datasets"]["paths"] == [f"{row}.png" for row in range(100)]
    saved = {int(path.stem): np.load(path) for path in (folder / "unequal datasets").rglob("*.npy")}
    assert max(saved) >= 70 and all(np.array_equal(sample, Z[index]) for index, sample in saved.items())


@pytest.mark.parametrize("name", ["dropout", "dropout stream", "whole batches"])
def test_unsharded_data_under_random_outputs_and_padding_by_whole_batches_count_once(name, found):
    assert found[name]["matrix"] == sk.confusion_matrix(Y, Z.argmax(1)).tolist()


def test_samples_that_differently_seeded_ranks_miss_are_reported(found):
    index, (caveat,) = found["unequal seeds"]["index"], found["unequal seeds"]["caveats"]
    assert len(set(index)) == len(index) < 101 and "never evaluated" in caveat


def test_ranks_stop_together_and_by_all_their_data(found):
    assert len(found["stopped"]["index"]) < 400 and len(found["not stopped"]["index"]) == 800


def test_every_rank_has_the_edits_from_all_ranks_steps(found, folder):
    assert len(found["labels"]) > 20 and np.mean(np.array(found["labels"]) < 48) > 0.9
    assert [path.name for path in (folder / "labels").iterdir()] == ["train_step16"]


@pytest.mark.parametrize("kind", OTHER_TASKS)
def test_the_figures_of_other_tasks(kind, folder):
    for rank in range(2):
        figures = json.loads((folder / f"rank{rank}.json").read_text())[kind]
        assert_figures(figures, kind)
        assert np.isnan(figures.get("auroc", np.nan))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_cases()
    torch.distributed.destroy_process_group()
