"""Trains the reference CNN for a few seconds. A project of your own would load a checkpoint here."""

import numpy as np
import torch
from digits import split
from lightning.pytorch import Trainer, seed_everything
from torch.utils.data import DataLoader, TensorDataset

from lit_attrib.behavior import Model
from lit_attrib.models import CNN


def normalised(images):
    return (torch.tensor(np.array(images))[:, None] / 255 - 0.1307) / 0.3081


seed_everything(0, verbose=False)
(images, labels), _ = split()
cnn = CNN(lr=0.03)
trainer = Trainer(max_epochs=4, devices=1, logger=False, enable_checkpointing=False, enable_model_summary=False)
trainer.fit(cnn, DataLoader(TensorDataset(normalised(images), torch.tensor(labels).long()), 64, shuffle=True))

model = Model(cnn, prepare=normalised)
