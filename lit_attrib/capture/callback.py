"""The base of our callbacks."""

import lightning.pytorch
import pytorch_lightning


class Callback(lightning.pytorch.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """A callback that the Trainers and command lines of both Lightning namespaces accept."""
