"""The base of our callbacks."""

from typing import TYPE_CHECKING

import lightning.pytorch

if TYPE_CHECKING:  # the two bases name unrelated Trainer types, and no hook could be typed to satisfy both
    _OlderCallback = object
else:
    from pytorch_lightning import Callback as _OlderCallback


class Callback(lightning.pytorch.Callback, _OlderCallback):
    """A callback that the Trainers and command lines of both Lightning namespaces accept."""
