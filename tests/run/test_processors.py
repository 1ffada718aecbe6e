"""A Hugging Face model gets the pixels that its own processor gives."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch import Callback, Trainer
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from lit_attrib import FalsePositiveWriter, ModelBank, PredictionTable
from lit_attrib.data import CIFAR10, Images
from lit_attrib.exceptions import InputError
from lit_attrib.models import HubClassifier
from tests.run.test_run import results
from tests.toys import QUIET

PHOTO = Image.fromarray(load_sample_image("china.jpg")).crop((0, 0, 560, 420)).resize((80, 60))
SQUARE = {"height": 32, "width": 32}
PROCESSORS = {
    "ConvNext": {"size": {"shortest_edge": 32}},  # enlarges and crops
    "ViT": {"size": SQUARE},  # stretches
    "Bit": {"size": {"shortest_edge": 40}, "crop_size": SQUARE},
    "MobileViT": {"size": {"shortest_edge": 32}, "crop_size": SQUARE},  # gives blue first
    "EfficientNet": {"size": SQUARE, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.4, 0.5]},  # divides twice
}


@pytest.fixture(autouse=True)
def net(own_folder_and_seed):
    """A model of cats and dogs, and the same photograph as each, so that one of the two is a mistake."""
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], id2label={0: "cat", 1: "dog"})
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained("hub")
    for name in ("cat", "dog"):
        Path("photos", name).mkdir(parents=True)
        PHOTO.save(f"photos/{name}/0.png")
    return model


def saved_processor(kind, **settings):
    # Before 5.4, the plain name is Pillow's.
    name = next(name for name in (f"{kind}ImageProcessorPil", f"{kind}ImageProcessor") if hasattr(transformers, name))
    processor = getattr(transformers, name)(**PROCESSORS[kind] | settings)
    processor.save_pretrained("hub")
    return lambda picture, **options: processor(picture, return_tensors="pt", **options)["pixel_values"][0]


def given_to_the_model(*callbacks, **options):
    seen = []

    class Look(Callback):
        def on_test_start(self, trainer, module):
            module.net.register_forward_pre_hook(lambda _, args, kw: seen.append(kw["pixel_values"]), with_kwargs=True)

    trainer = Trainer(callbacks=[Look(), *callbacks], **QUIET)
    trainer.test(HubClassifier("hub"), datamodule=Images("photos", **options), verbose=False)
    return seen[0][0]


def padded(size):
    return torch.tensor(np.asarray(ImageOps.pad(PHOTO, (size, size), Image.Resampling.BILINEAR))).permute(2, 0, 1) / 255


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("kind", PROCESSORS)
def test_the_model_gets_its_processors_pixels_and_a_mistake_is_saved_in_its_true_colours(kind):
    process = saved_processor(kind)
    assert torch.equal(given_to_the_model(FalsePositiveWriter("mistakes")), process(PHOTO))

    colours = {"do_flip_channel_order": False} if kind == "MobileViT" else {"do_normalize": False}
    colours |= {"include_top": False} if kind == "EfficientNet" else {}
    (path,) = Path("mistakes").glob("*/*/*.png")
    with Image.open(path) as saved:
        np.testing.assert_array_equal(saved, (255 * process(PHOTO, **colours)).round().permute(1, 2, 0))


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("ConvNext", {"pad": True}, lambda process: (padded(32) - 0.5) / 0.5),
        ("MobileViT", {"pad": True}, lambda process: padded(32).flip(0)),
        ("ViT", {"size": 48}, lambda process: (padded(48) - 0.5) / 0.5),
        ("ViT", {"mean": [0.25], "std": [2]}, lambda process: (process(PHOTO, do_normalize=False) - 0.25) / 2),
    ],
)
def test_an_option_replaces_only_its_own_step(kind, options, expected):
    process = saved_processor(kind)
    torch.testing.assert_close(given_to_the_model(**options), expected(process))


def test_a_model_without_a_processor_gets_padded_pictures_and_a_broken_one_is_refused():
    with pytest.warns(UserWarning, match="No image processor was found"):
        torch.testing.assert_close(given_to_the_model(mean=[0], std=[1]), padded(224))
    Path("hub/preprocessor_config.json").write_text("{")
    with pytest.raises(InputError, match="cannot be loaded"):
        given_to_the_model()


def test_pictures_that_the_processor_leaves_in_different_sizes():
    process = saved_processor("Bit", do_center_crop=False)
    PHOTO.rotate(90, expand=True).save("photos/dog/0.png")
    with pytest.raises(InputError, match="batch_size=1"):
        given_to_the_model()
    assert torch.equal(given_to_the_model(batch_size=1), process(PHOTO))


@pytest.mark.usefixtures("no_pictures")
def test_training_data_goes_through_the_processor_in_the_full_fit_and_in_the_bank(run, net):
    process = saved_processor("MobileViT")
    for split in ("train", "test"):
        for name in ("cat", "dog"):
            Path("cifar", split, name).mkdir(parents=True)
            for number in range(2):
                PHOTO.save(f"cifar/{split}/{name}/{number}.png")
    run(
        "data=cifar2 data.root=cifar num_queries=2 model=hf model.name=hub +model.lr=0 trainer.max_epochs=1 "
        "retrain.num_subsets=2 retrain.runs_per_subset=1 retrain.devices=1 retrain.stack=1 attributor=random "
        "trainer.accelerator=cpu output_dir=out"
    )
    logits, bank = net(process(PHOTO)[None]).logits.detach(), ModelBank(results()["retrain"]["dir"])
    torch.testing.assert_close(PredictionTable.load("out/predictions.safetensors").logits[:1], logits)
    plain = CIFAR10("cifar", ["cat", "dog"], num_queries=2)
    plain.setup("fit")
    losses = -logits.log_softmax(1)[0, plain.train_set.tensors[1]]
    assert results()["metrics"]["train/loss"] == pytest.approx(losses.mean().item(), abs=1e-6)
    assert bank.history(0).losses == pytest.approx([losses[bank.subset_indices[0]].mean().item()], abs=1e-6)
