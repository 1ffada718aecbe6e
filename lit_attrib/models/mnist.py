"""Small networks for 28 x 28 grey images. The first two follow dattri's recipes, so that figures compare."""

from typing import ClassVar

from torch import nn

from lit_attrib.models.classifier import Classifier


class _Digits(Classifier):
    image_format: ClassVar = {"size": 28, "channels": 1, "mean": [0.1307], "std": [0.3081]}

    @property
    def class_names(self) -> list[str]:
        return [str(digit) for digit in range(self.hparams["num_classes"])]


class LogisticRegression(_Digits):
    def __init__(self, lr: float = 0.01, momentum: float = 0.0, num_classes: int = 10) -> None:
        super().__init__(nn.Sequential(nn.Flatten(), nn.Linear(784, num_classes)), lr, momentum)
        self.save_hyperparameters()


class MLP(_Digits):
    def __init__(self, lr: float = 0.01, momentum: float = 0.9, dropout: float = 0.1, num_classes: int = 10) -> None:
        net = nn.Sequential(
            nn.Flatten(),
            *(nn.Linear(784, 128), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(128, 64), nn.ReLU(), nn.Dropout(dropout)),
            nn.Linear(64, num_classes),
        )
        super().__init__(net, lr, momentum)
        self.save_hyperparameters()


class CNN(_Digits):
    def __init__(self, lr: float = 0.01, momentum: float = 0.9, num_classes: int = 10) -> None:
        net = nn.Sequential(
            *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            nn.Flatten(),
            nn.Linear(32 * 5 * 5, num_classes),
        )
        super().__init__(net, lr, momentum)
        self.save_hyperparameters()
