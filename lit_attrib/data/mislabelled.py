"""Digits with planted label errors, to try curation on."""

import numpy as np
import torch

from lit_attrib.data.mnist import MNIST5k
from lit_attrib.options import real_number


class MislabelledMNIST5k(MNIST5k):
    """A `share` of the training digits has the label of another digit. The queries keep their own.

    Attributes:
        wrong: The positions of those digits in the training set, once it is set up.
    """

    def __init__(
        self,
        batch_size: int = 64,
        train_size: int = 4000,
        num_queries: int | None = 1000,
        seed: int = 0,
        share: float = 0.2,
    ) -> None:
        super().__init__(batch_size, train_size, num_queries, seed)
        self.share = real_number("share", share, most=1)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and not hasattr(self, "wrong"):
            labels, rng = self.train_set.tensors[1], np.random.default_rng(self.seed)
            self.wrong = np.sort(rng.choice(len(labels), round(self.share * len(labels)), replace=False))
            labels[self.wrong] = (labels[self.wrong] + torch.from_numpy(rng.integers(1, 10, len(self.wrong)))) % 10
