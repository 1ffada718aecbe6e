"""What the callbacks write, and draw."""

import errno
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from lit_attrib import (
    BehaviorMonitor,
    ConfusionMonitor,
    Diagnostics,
    ErrorSliceMonitor,
    FalsePositiveWriter,
    PredictionTable,
)
from lit_attrib.storage.text import folder_names
from tests.behavior.helpers import suite_of
from tests.callbacks.helpers import Echo, overconfident, read_csv, rows, validate
from tests.toys import QUIET, Blobs, Toy, loader

Z, Y = overconfident(40)
WRONG = [i for i in F.cross_entropy(Z, Y, reduction="none").argsort(descending=True).tolist() if Z[i].argmax() != Y[i]]
PIXELS = torch.randint(50, 200, (40, 3, 6, 8), generator=torch.Generator().manual_seed(0))
NAMES = ["../x", "=1+1", "a|b <i>猫", "$x_1_2$"]


class Folder(Dataset):
    """Like torchvision's ImageFolder, with the logits riding along."""

    def __init__(self, classes=("ant", "bee", "cat", "dog")):
        self.classes, self.samples = list(classes), [(f"pictures/{i}.jpg", 0) for i in range(40)]
        self.transform = SimpleNamespace(
            transforms=[object(), SimpleNamespace(mean=[0.5, 0.4, 0.3], std=[0.2, 0.3, 0.4])]
        )

    def __len__(self):
        return 40

    def __getitem__(self, i):
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in vars(self.transform.transforms[1]).values())
        return (PIXELS[i] / 255 - mean) / std, Z[i], Y[i]


class ReadsLogits(Echo):
    def validation_step(self, batch, batch_idx):
        F.cross_entropy(batch[1], batch[2])


def test_every_mistake_is_listed_worst_first_and_the_worst_are_saved_as_they_looked():
    validate(
        FalsePositiveWriter("out", per_class=2),
        DataLoader(Subset(Folder(), range(1, 40)), 7, shuffle=True),
        ReadsLogits(),
    )
    lines, (folder,) = read_csv(), Path("out").iterdir()
    assert list(lines[0]) == ["index", "label", "prediction", "confidence", "loss", "source", "file"]
    assert [int(line["index"]) + 1 for line in lines] == [i for i in WRONG if i]
    for number, line in enumerate(lines):
        i, classes = int(line["index"]) + 1, Folder().classes
        assert (line["label"], line["prediction"], line["source"]) == (
            classes[Y[i]],
            classes[Z[i].argmax()],
            f"pictures/{i}.jpg",
        )
        assert (float(line["confidence"]), float(line["loss"])) == pytest.approx(
            (Z[i].softmax(0).max().item(), -Z[i].log_softmax(0)[Y[i]].item())
        )
        among_worst = sum(earlier["prediction"] == line["prediction"] for earlier in lines[:number]) < 2
        assert line["file"] == (f"{line['prediction']}/{i - 1}.png" if among_worst else "")
        if among_worst:
            assert np.array_equal(np.asarray(Image.open(folder / line["file"])), PIXELS[i].permute(1, 2, 0))


def test_text_and_numbers_are_saved_as_such():
    texts = [(f"<b>naïve {i}", Z[i], Y[i]) for i in range(40)]
    validate(
        FalsePositiveWriter("text", per_class="all"), DataLoader(texts, 8, collate_fn=default_collate), ReadsLogits()
    )
    saved = {int(path.stem): path.read_text(encoding="utf-8") for path in Path("text").rglob("*.txt")}
    assert saved == {i: texts[i][0] for i in WRONG}
    validate(FalsePositiveWriter("numbers"), rows(Z, Y))
    assert np.array_equal(np.load(next(Path("numbers").rglob(f"{WRONG[0]}.npy"))), Z[WRONG[0]])


def test_awkward_class_names_stay_text_and_everything_reaches_tensorboard(tmp_path):
    loggers = [CSVLogger("csv"), TensorBoardLogger("board", name="", version="")]
    validate(Diagnostics(dirpath="deep/out"), DataLoader(Folder(NAMES), 8), ReadsLogits(), logger=loggers)
    (folder,) = Path("deep/out").iterdir()
    assert {path.parent.parent for path in tmp_path.rglob("[0-9]*.png")} == {tmp_path / folder}
    assert {line["label"] for line in read_csv()} == {"../x", "'=1+1", *NAMES[2:]}
    events = EventAccumulator("board").Reload()
    figures = [
        "calibration/reliability",
        "classification/curves",
        "confusion/counts",
        "confusion/normalised",
        "false_positives/grid",
    ]
    assert sorted(events.Tags()["images"]) == ["0_summary/card", *(f"val_{name}" for name in figures)]
    assert sorted(path.stem for path in folder.glob("*.png")) == [name.replace("/", "_") for name in figures]
    assert events.Scalars("val_classification/samples")[0].value == 40
    (event,) = events.Tensors("val_classification/per_class/text_summary")
    html = markdown_to_safe_html(event.tensor_proto.string_val[0])
    assert html.count("<td>") == 4 * 8 and "<i>" not in html


@given(
    st.lists(st.text(max_size=4) | st.sampled_from(["..", ".", "a", "A", "a-1", "CON", "x.csv", "a" * 300]), max_size=8)
)
def test_folder_names_are_distinct_and_stay_inside(names):
    folders = folder_names(names)
    assert len({folder.casefold() for folder in folders}) == len(names)
    assert all(
        Path("out", folder).parent == Path("out") and folder != ".." and len(folder.encode()) < 255
        for folder in folders
    )


def test_with_many_classes_the_most_confused_pairs_are_shown():
    z, y = 9 * torch.eye(300)[[5, 5, 5, 7, 9]], [2, 2, 3, 7, 2]
    validate(ConfusionMonitor(), rows(z, y))
    assert [path.name for path in Path().rglob("*.png")] == ["confusion_pairs.png"]
    pairs = [(line["label"], line["prediction"], line["count"]) for line in read_csv("confusion_most_confused.csv")]
    assert pairs == [("2", "5", "2"), ("2", "9", "1"), ("3", "5", "1")]


def test_multi_label_figures_are_drawn():
    validate(
        Diagnostics(positive_class=True),
        rows(Z, (Z + 3 * torch.randn(40, 4) > 0).double()),
        Echo(F.binary_cross_entropy_with_logits),
    )
    assert len(list(Path().rglob("*.png"))) == 4 and len(read_csv("calibration_per_label.csv")) == 4


def test_a_saved_table_is_the_table_and_redoes_the_figures(no_pictures):
    monitor = Diagnostics()
    found = validate(monitor, DataLoader(Folder(), 8), ReadsLogits())
    loaded = PredictionTable.load(next(Path().rglob("predictions.safetensors")))
    frame = loaded.to_frame()
    assert frame.equals(monitor.table.to_frame()) and loaded.class_names == Folder().classes
    assert frame.source[3] == "pictures/3.jpg" and torch.equal(loaded.logits, Z)
    assert (frame.loss.mean(), (frame.label == frame.prediction).mean()) == pytest.approx(
        (found["nll"], found["accuracy"])
    )


def test_an_earlier_dump_is_never_overwritten_or_pruned(no_pictures):
    for labels in (Y, (Y + 1) % 4):
        validate(FalsePositiveWriter("out", keep=1), rows(Z, labels))
    assert [path.name for path in sorted(Path("out").iterdir())] == ["val_epoch000_step0", "val_epoch000_step0-2"]
    assert len(read_csv("val_epoch000_step0/*.csv")) == len(WRONG)


def test_keep_and_every_n_epochs():
    Trainer(callbacks=[ConfusionMonitor(keep=3, every_n_epochs=2)], max_epochs=5, **QUIET).fit(Toy(), Blobs())
    drawn = {path.name[:12]: any(path.glob("*.png")) for path in Path("diagnostics").iterdir()}
    assert drawn == {"val_epoch002": False, "val_epoch003": True, "val_epoch004": True}


class Scripted(Toy):
    """Its logits in each epoch are right for `RIGHT[epoch]` samples, and it logs a loss that is lowest in epoch 3."""

    RIGHT = (10, 30, 20, 10, 10, 10, 10, 20)

    def validation_step(self, batch, batch_idx):
        said = torch.where(torch.arange(40) < self.RIGHT[self.current_epoch], Y, (Y + 1) % 4)
        F.cross_entropy(F.one_hot(said, 500) - 0.5, batch[1])
        self.log("val_loss", abs(self.current_epoch - 3.0))


def epochs_left(*callbacks, epochs=8, **options):
    trainer = Trainer(callbacks=list(callbacks), max_epochs=epochs, **QUIET | options)
    trainer.fit(Scripted(), loader(8), rows(Z, Y, 40))
    return [int(path.parent.name[9:12]) for path in sorted(Path("diagnostics").glob("*/predictions.safetensors"))]


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("max_bytes", "monitor", "left"),
    [
        (0, None, [1, 7]),
        (0, "val_loss", [3, 7]),
        (360_000, None, [1, 5, 6, 7]),  # a pass takes about 85,000
        (None, None, list(range(8))),
    ],
)
def test_a_fits_passes_stay_within_their_bytes_and_keep_the_best_and_the_last(max_bytes, monitor, left, monkeypatch):
    monkeypatch.setattr("lit_attrib.callbacks.monitor.write_report", lambda *args: None)  # whose size would count too
    callbacks = [ConfusionMonitor(max_bytes=max_bytes), ModelCheckpoint(monitor=monitor)]
    assert epochs_left(*callbacks, enable_checkpointing=True) == left
    assert len(list(Path("diagnostics").iterdir())) == len(left)
    assert not max_bytes or sum(path.stat().st_size for path in Path("diagnostics").glob("*/*")) <= max_bytes


def test_the_bytes_of_a_fit_never_cost_the_result_of_another_call(no_pictures):
    monitor = ConfusionMonitor(max_bytes=0)
    for _ in range(3):
        validate(monitor, rows(Z, Y))
    assert epochs_left(monitor) == [0, 0, 0, 1, 7]


@pytest.mark.parametrize("options", [{"keep": 1}, {"max_bytes": 0}])
def test_a_file_that_the_user_put_or_edited_in_a_pass_is_never_removed_or_replaced(options, no_pictures):
    first, last = Path("diagnostics/val_epoch000_step1"), Path("diagnostics/val_epoch003_step4")
    mine = [first / "notes.txt", first / "1/mine.png", first / "false_positives.csv", last / "false_positives.csv"]

    class Reader(Callback):
        def on_train_epoch_end(self, trainer, pl_module):
            for path in mine:
                if path.is_relative_to(first if trainer.current_epoch == 0 else last if last.exists() else "none"):
                    path.parent.mkdir(exist_ok=True)
                    path.write_text("mine")

    assert 0 not in epochs_left(FalsePositiveWriter(every_n_epochs=3, **options), Reader(), epochs=4)
    assert [path.read_text() for path in mine] == ["mine"] * 4 and list(last.glob("*/*.npy"))
    assert {path for path in first.rglob("*") if path.is_file()} == set(mine[:3])


def full_disk(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("failing", ["os.mkdir", "os.fsync", "PIL.Image.Image.save"])
def test_a_full_disk_never_ends_the_training(failing, monkeypatch):
    suite = suite_of("unit", [{"data": [0.0] * 5, "label": 0}])
    callbacks = [ConfusionMonitor(), ErrorSliceMonitor(), BehaviorMonitor(suite)]
    trainer = Trainer(callbacks=callbacks, max_epochs=2, **QUIET)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="could not be written.*No space left"):
        patch.setattr(failing, full_disk)
        trainer.fit(Toy(), Blobs())
    assert trainer.global_step == 16 and {"val_slices/weak", "val_behavior/failure_rate"} < set(
        trainer.callback_metrics
    )
    passes = list(Path().glob("diagnostics/*"))
    assert len(passes) == (2 if "PIL" in failing else 0)
    assert all(len(PredictionTable.load(folder / "predictions.safetensors")) == 10 for folder in passes)


def test_a_folder_that_cannot_be_made_costs_no_figure():
    Path("taken").write_text("mine")
    with pytest.warns(UserWarning, match="could not be written"):
        assert validate(Diagnostics(dirpath="taken"), rows(Z, Y))["samples"] == 40
    assert Path("taken").read_text() == "mine"
