"""Image classifiers from Hugging Face."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lit_attrib.exceptions import InputError, listed, one_line
from lit_attrib.models.class_matching import match_classes
from lit_attrib.models.classifier import Classifier
from lit_attrib.options import from_extra
from lit_attrib.storage.files import as_path

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_ANY_SIZE = ("convnext", "convnextv2", "resnet")  # untrained, they take whatever survives five halvings


class HubClassifier(Classifier):
    """The model `name`, fitted in `setup` to the `classes` of the Trainer's datamodule.

    Its outputs begin with the data's classes. If those are matched to the model's own, by name or by `class_map`, the
    model's other classes follow; if none matches, or with `new_head`, it gets an untrained head.

    Args:
        name: On the Hub, or a local folder.
        pretrained: False draws random weights.
        class_map: From a class of the data to the name or number of one of the model's, or to a list of them, whose
            probabilities are then added.
        new_head: Do not match classes.
        architecture: Arguments of `AutoConfig.for_model`, with which an untrained model needs no download.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool = True,
        class_map: Mapping[Any, Any] | None = None,
        new_head: bool = False,
        architecture: Mapping[str, Any] | None = None,
        lr: float = 0.01,
        momentum: float = 0.9,
    ) -> None:
        super().__init__(nn.Identity(), lr, momentum)
        self.save_hyperparameters(logger=False)
        from_extra("transformers", "hf")
        if new_head and class_map:
            raise InputError("class_map keeps the model's own head, and new_head replaces it. Leave one of them out.")
        self._name = str(as_path(name)) if str(name).startswith("~") else name
        self._pretrained, self._offline = pretrained, {} if pretrained else dict(architecture or {})
        self._class_map, self._new_head = class_map or {}, new_head
        self._groups: list[list[int]] = []
        self._others: list[int] = []
        self.untrained: str | None = None

    def setup(self, stage: str) -> None:
        if not isinstance(self.net, nn.Identity):
            return
        classes = getattr(getattr(self.trainer, "datamodule", None), "classes", None)
        with self._loading():
            self._build(None if classes is None else list(classes))

    @property
    def image_processor(self) -> Any:
        """The model's own, which prepares its pictures, or None if it has none."""
        return self._processor

    def forward(self, inputs: Tensor) -> Tensor:
        logits = self.net(pixel_values=inputs).logits
        if not self._groups:
            return logits
        merged = torch.stack([logits[:, group].logsumexp(dim=1) for group in self._groups], dim=1)
        return torch.cat([merged, logits[:, self._others]], dim=1)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self._name} cannot be loaded as an image classifier. Check the name and the connection, or run with "
                f"random weights: model.pretrained=false. ({one_line(error)})"
            ) from error

    def _config(self) -> Any:
        from transformers import AutoConfig

        with self._loading():
            return AutoConfig.for_model(**self._offline) if self._offline else AutoConfig.from_pretrained(self._name)

    def _build(self, classes: list[str] | None) -> None:
        from transformers import AutoModelForImageClassification

        config = self._config()
        labels = [config.id2label[number] for number in range(config.num_labels)]
        matching = classes is not None and not self._new_head and not self._offline
        self._groups = (matching and match_classes(classes or [], labels, self._class_map)) or []
        self._others = sorted(set(range(len(labels))).difference(*self._groups))
        self.class_names = [*(classes or []), *(labels[n] for n in self._others if self._groups or classes is None)]
        if not self._pretrained:
            config.num_labels = len(labels if self._groups else self.class_names)
            self.net, self.untrained = AutoModelForImageClassification.from_config(config), "All weights are untrained"
        else:
            self.net, loaded = AutoModelForImageClassification.from_pretrained(
                self._name, dtype=torch.float32, output_loading_info=True
            )
            if classes is not None and not self._groups:
                self._replace_head(len(labels), len(classes))
            elif missing := sorted(loaded["missing_keys"]):  # as of a backbone that was published without a head
                self.untrained = f"{self._name} has no weights for {listed(missing)}, so those are untrained"
        self.image_format = self._image_format(config)

    def _replace_head(self, old: int, new: int) -> None:
        for name, layer in list(self.net.named_modules()):
            if isinstance(layer, nn.Linear) and layer.out_features == old and ("classifier" in name or "head" in name):
                self.net.set_submodule(name, nn.Linear(layer.in_features, new))
                self.untrained = (
                    "The data's classes are not the model's (see model.class_map), so its head is untrained"
                )
        if self.untrained is None:
            raise InputError(f"The head of {self._name} cannot be found. Match its classes with model.class_map.")

    @cached_property
    def _processor(self) -> Any:
        # Up to 5.17, the name at the top of transformers asks for torchvision, which the class itself does not need.
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        if not self._pretrained and self._config().model_type in _ANY_SIZE:
            return None
        with self._loading():
            try:
                # Pillow's, so that the pixels do not depend on whether torchvision is installed.
                return AutoImageProcessor.from_pretrained(self._name, backend="pil")
            except OSError:
                if any(Path(self._name).glob("*processor_config.json")):  # it has one, which is broken
                    raise
                self._config()  # or the model itself is not there
        warnings.warn(
            f"No image processor was found for {self._name}, so pictures are padded to a square and normalised as for "
            "ImageNet. If it was trained otherwise, save its processor beside it, or set data.mean and data.std.",
            stacklevel=1,
        )
        return None

    def _image_format(self, config: Any) -> dict[str, Any]:
        """For padded pictures."""
        channels = getattr(config, "num_channels", 3)
        usual = {"channels": channels} | {name: values[:channels] for name, values in _IMAGENET.items()}
        if not self._pretrained and config.model_type in _ANY_SIZE:
            return usual | {"min_size": 32}
        if self._processor is None:
            return usual | {"size": getattr(config, "image_size", 224)}
        settings = self._processor.to_dict()
        size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings.get("size") or 224
        scale = {"mean": settings.get("image_mean"), "std": settings.get("image_std")}
        return (
            {"channels": channels}
            | {"size": min(filter(None, size.values())) if isinstance(size, dict) else size}
            | (scale if settings.get("do_normalize") else {})
        )
