"""The nine-layer residual network of Page's "How to train your ResNet", at the width usual in data attribution."""

from typing import ClassVar

from torch import Tensor, nn

from lit_attrib.models.classifier import Classifier


class ResNet9(Classifier):
    image_format: ClassVar = {"size": 32, "channels": 3, "mean": [0.5] * 3, "std": [0.25] * 3}

    def __init__(self, lr: float = 0.01, momentum: float = 0.9, num_classes: int = 2, width: int = 64) -> None:
        net = nn.Sequential(
            _block(3, width),
            _block(width, 2 * width, kernel=5, stride=2),
            _Residual(_block(2 * width, 2 * width), _block(2 * width, 2 * width)),
            _block(2 * width, 4 * width),
            nn.MaxPool2d(2),
            _Residual(_block(4 * width, 4 * width), _block(4 * width, 4 * width)),
            _block(4 * width, 2 * width),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten()),
            _Scaled(0.2),  # maxima of normalised features are large, and would make the first steps diverge
            nn.Linear(2 * width, num_classes, bias=False),
        )
        super().__init__(net, lr, momentum)
        self.save_hyperparameters()


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class _Scaled(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, input: Tensor) -> Tensor:
        return self.factor * input
