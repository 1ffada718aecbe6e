import base64
import json
import re

import numpy as np
import torch
from lightning.pytorch import LightningModule
from tensorboard.plugins.base_plugin import TBContext
from torch.nn import functional as F
from werkzeug.test import Client

from lit_attrib.viewer.plugin import Plugin


class Given(LightningModule):
    """A sample is what people see, the model's outputs for it, and its label."""

    def __init__(self, loss=F.cross_entropy):
        super().__init__()
        self.loss, self.net = loss, torch.nn.Identity()

    def validation_step(self, batch, batch_idx):
        self.loss(self.net(batch[1]), batch[2])


def given(inputs, outputs, labels):
    return torch.utils.data.DataLoader(list(zip(inputs, outputs, labels, strict=True)), 100)


def _arrays(node):
    return np.frombuffer(base64.b64decode(node["base64"]), node["dtype"]) if "base64" in node else node


def ask(logdir, route, **query):
    """What the tab is sent."""
    app = Plugin(TBContext(logdir=str(logdir))).get_plugin_apps()[route]
    return json.loads(Client(app).get(query_string=query).data, object_hook=_arrays)


def parts_in(report):
    """What a report.html holds, by `part:folder`."""
    (results,) = re.findall(r'id="results">(.*?)</script>', report.read_text(encoding="utf-8"))
    return json.loads(results, object_hook=_arrays)["parts"]
