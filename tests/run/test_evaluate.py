import re
import runpy
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from lit_attrib import PredictionTable
from lit_attrib.data import Images
from lit_attrib.data.pictures import open_picture
from lit_attrib.exceptions import InputError
from lit_attrib.models.class_matching import match_classes
from tests.callbacks.helpers import read_csv
from tests.run import test_mnist
from tests.run.test_run import results

EVALUATE = "+experiment=evaluate trainer.accelerator=cpu output_dir=out"
ROOT = Path(__file__).resolve().parents[2]


def picture(path, mode="RGB", size=(40, 30), colour=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour or tuple(np.random.randint(256, size=3))).save(path)


def pets(root="pets"):
    for name in ("Tabby_cat", "dog"):
        for number in range(3):
            picture(f"{root}/{name}/{number}.png")


def dataset(root, **options):
    data = Images(root, **options)
    data.setup("test")
    return data.test_dataloader().dataset


def table():
    return PredictionTable.load(next(Path("out/diagnostics").glob("test_*/predictions.safetensors")))


@pytest.fixture
def hub_model():
    from transformers import ResNetConfig, ResNetForImageClassification

    labels = dict(enumerate(["pug", "tabby, tabby cat", "collie", "teapot"]))
    model = ResNetForImageClassification(ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], id2label=labels))
    model.save_pretrained("hub")
    Path("hub/preprocessor_config.json").write_text(
        '{"size": 16, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.2, 0.2]}'
    )
    return model.eval()


def test_folders_as_people_have_them():
    accented = unicodedata.normalize("NFD", "crème brûlée")
    picture(f"root/{accented}/a b.JPG", colour=(128, 128, 128))
    picture("root/x/1 grey.png", "L", (7, 50), 128)
    picture("root/x/2 alpha.png", "RGBA", (20, 20), (128, 128, 128, 255))
    picture("root/x/3 deep.png", "I;16", (20, 20), 128 * 257)
    picture("root/x/more/4.tiff", "CMYK", (20, 20), (127, 127, 127, 0))
    for litter in (
        ".DS_Store",
        "x/.DS_Store",
        "x/._1 grey.png",
        "x/notes.txt",
        "__MACOSX/x/._1.png",
        ".ipynb_checkpoints/a",
    ):
        Path("root", litter).parent.mkdir(parents=True, exist_ok=True)
        Path("root", litter).write_bytes(b"junk")
    found = dataset("root", size=16)
    images, labels = torch.utils.data.default_collate(list(found))
    assert (found.classes, labels.tolist(), images.shape) == (["crème brûlée", "x"], [0, 1, 1, 1, 1], (5, 3, 16, 16))
    torch.testing.assert_close(images[:, :, 8, 8], torch.full((5, 3), 128 / 255), atol=0.005, rtol=0)
    assert images[1, 0, 8, 0] == 0  # padded, not stretched


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda: Path("pets/dog/1.png").write_bytes(Path("pets/dog/1.png").read_bytes()[:60]),
            r"cannot be read(.|\n)*dog/1\.png",
        ),
        (lambda: Path("pets/dog/1.png").write_bytes(b""), r"dog/1\.png"),
        (lambda: Path("pets/emu").mkdir(), "no pictures in pets/emu"),
        (lambda: Path("pets/test_batch").touch(), "binary version"),
        (lambda: Path("pets/test_batch.bin").write_bytes(bytes(4000)), "truncated"),
    ],
)
def test_what_cannot_be_read_is_named(spoil, message):
    pets()
    spoil()
    with pytest.raises(InputError, match=message):
        dataset("pets")


def test_splits_are_not_taken_for_classes():
    pets("all/train"), pets("all/test")
    with pytest.raises(InputError, match="splits rather than classes"):
        dataset("all")


def test_folders_take_the_numbers_of_the_classes_that_a_model_names():
    def labels(class_names):
        data = Images("pets")
        data.trainer = SimpleNamespace(lightning_module=SimpleNamespace(class_names=class_names))
        data.setup("test")
        return [label for _, label in data.test_dataloader().dataset]

    pets()
    assert labels(["Dog", "emu", "tabby_cat"]) == [2, 2, 2, 0, 0, 0] and labels(["a", "b"]) == [0, 0, 0, 1, 1, 1]
    with pytest.raises(InputError, match="but not Tabby_cat"):
        labels(["dog", "cat"])


@pytest.mark.parametrize("option", [{"size": 2.5}, {"mean": "grey"}, {"mean": [1, 2]}, {"std": 0}, {"num_workers": -1}])
def test_a_bad_option_of_the_pictures_is_named(option):
    pets()
    with pytest.raises(InputError, match=f"{next(iter(option))} must be"):
        dataset("pets", **option)


def test_cifar_binary():
    pixels = np.random.randint(256, size=(2, 3, 32, 32), dtype=np.uint8)
    Path("cifar/cifar-10-batches-bin").mkdir(parents=True)
    Path("cifar/cifar-10-batches-bin/test_batch.bin").write_bytes(
        b"\3" + pixels[0].tobytes() + b"\11" + pixels[1].tobytes()
    )
    found = dataset("cifar")
    assert found.classes[found[1][1]] == "truck" and torch.equal(found[1][0], torch.tensor(pixels[1]) / 255)


@pytest.mark.parametrize(
    ("classes", "class_map", "message"),
    [
        (["pug", "emu"], {}, r"but not \['emu'\]"),
        (["emu"], {"emu": "ostrich"}, "no class 'ostrich'"),
        (["pug"], {"pig": 0}, r"class_map names \['pig'\]"),
        (["pug", "dog"], {"dog": 0}, "Several"),
        (["crane"], {}, r"classes \[1, 2\]"),
    ],
)
def test_doubtful_class_matches_are_refused(classes, class_map, message):
    with pytest.raises(InputError, match=message):
        match_classes(classes, ["pug", "crane", "crane"], class_map)


@pytest.mark.usefixtures("no_pictures")
def test_a_pretrained_model_with_matched_classes(run, hub_model):
    pets()
    run(f"{EVALUATE} data.root=pets model=hf model.name=hub 'model.class_map={{dog:[pug,2]}}'")
    colours = torch.tensor([open_picture(path).getpixel((0, 0)) for path in sorted(Path("pets").glob("*/*"))])
    images = ((colours / 255 - 0.5) / 0.2)[..., None, None].expand(-1, -1, 16, 16)  # cropped, so with no black bars
    p = hub_model(images).logits.softmax(1).detach()
    assert table().class_names == ["Tabby_cat", "dog", "teapot"] and "untrained" not in results()
    torch.testing.assert_close(table().logits.softmax(1), torch.stack([p[:, 1], p[:, 0] + p[:, 2], p[:, 3]], dim=1))
    assert table().sources[0] == "pets/Tabby_cat/0.png"


@pytest.mark.usefixtures("no_pictures")
def test_with_no_match_the_head_is_new_and_says_so(run, hub_model, capsys):
    test_mnist.write("digits")
    run(f"{EVALUATE} data=mnist data.root=digits model=hf model.name=hub")
    assert table().logits.shape == (6, 10) and "head is untrained" in results()["untrained"]
    assert "WARNING" in capsys.readouterr().out


def test_a_backbone_without_a_head_says_so_also_where_its_classes_match(run, hub_model):
    pets()
    hub_model.resnet.save_pretrained("hub")
    run(f"{EVALUATE} data.root=pets model=hf model.name=hub 'model.class_map={{dog:pug}}' callbacks=none")
    assert "no weights for classifier.1.bias, classifier.1.weight" in results()["untrained"]


def test_a_model_that_cannot_be_loaded_suggests_random_weights(run):
    pets()
    with pytest.raises(SystemExit, match=r"model\.pretrained=false"):
        run(f"{EVALUATE} data.root=pets model=hf model.name=pets")


def test_diagnose_then_evaluate_the_checkpoint(run, capsys):
    small = "data.train_size=1000 num_queries=300 trainer.accelerator=cpu"
    run(f"+experiment=diagnose_mnist {small} trainer.max_epochs=2 output_dir=trained")
    run(f"{EVALUATE} model=cnn data=mnist_5k {small} n_clusters=7 checkpoint=trained/model.ckpt")
    trained, found = results("trained")["metrics"], results()["metrics"]
    assert (
        found["test_classification/accuracy"] == pytest.approx(trained["test/accuracy"])
        and "untrained" not in results()
    )
    assert found["test_calibration/ece"] == pytest.approx(trained["test_calibration/ece"], abs=1e-6)
    printed, slices = capsys.readouterr().out, results()["slices"]["test"]
    assert "test_calibration/mce" in printed
    assert len(list(Path("out/diagnostics").glob("*/*.png"))) == 7

    held_out = [line for line in read_csv("slices_samples.csv") if line["held_out"] == "True"]
    assert (slices["n_clusters"], slices["features_from"], len(held_out)) == (7, "the input of net.5", 150)
    for when, column in [("before", "prediction"), ("after", "repaired")]:
        accuracy = np.mean([line[column] == line["label"] for line in held_out])
        assert slices["repair"][when] == pytest.approx(accuracy) and re.search(rf"{when}\W+{accuracy:.3f}", printed)


def test_the_example_stops_an_untrained_convnext_on_sorted_folders(monkeypatch):
    for number in range(200):
        picture(f"it's, here/{number % 4}/{number}.png", size=(28, 28))
    arguments = [
        "-d",
        "it's, here",
        "-t",
        "0.9",
        "-s",
        "True",
        "--device",
        "cpu",
        "model.pretrained=false",
        "output_dir=out",
    ]
    monkeypatch.setattr(sys, "argv", ["evaluate.py", *arguments])
    with pytest.warns(UserWarning, match="accuracy is below its threshold 0.9"):
        runpy.run_path(str(ROOT / "examples/evaluate.py"), run_name="__main__")
    saved = list(Path("out/diagnostics").glob("*_partial/*/*.png"))
    assert (
        len(table()) == 64 and len(table().labels.unique()) == 4 and "untrained" in results() and "partial" in results()
    )
    assert len(saved) == (table().predictions != table().labels).sum() and open_picture(saved[0]).size == (32, 32)
