"""Finding a DistributedSampler's padding among rows that cannot be told by their place."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_attrib.callbacks.rows import Rows

_SAME = 1e-3  # the relative distance that another batch's arithmetic can explain


@dataclass(frozen=True)
class PaddedBatch:
    """A rank's last batch of `size` samples, one of which repeats another rank's first. They gave `outputs` rows."""

    size: int
    outputs: int

    def without_padding(self, rows: Rows, originals: Rows | None) -> Rows:
        """Drop the outputs that are most like `originals`, the first batches of the other ranks."""
        if self.size == 1:
            return rows.picked(slice(0))
        if originals is None or not len(originals.labels) or not len(rows.labels):
            return rows
        outputs, output_of_row = rows.sample.unique(return_inverse=True)
        distances = _distances(rows, originals)
        distances = distances.new_zeros(len(outputs)).scatter_reduce(0, output_of_row, distances, "amax")
        repeats = distances.argsort(stable=True)
        each, uneven = divmod(self.outputs, self.size)
        if uneven or len(outputs) < self.outputs:  # the padding may have left any number of rows, or none
            repeats = repeats[distances[repeats] <= _SAME]
        return rows.picked(~torch.isin(output_of_row, repeats if uneven else repeats[:each]))


def _distances(rows: Rows, originals: Rows) -> Tensor:
    """From each row to the nearest original with its label."""
    own, others = (side.outputs.nan_to_num(0, 0, 0).double() for side in (rows, originals))
    same_label = (rows.labels[:, None] == originals.labels).reshape(len(own), len(others), -1).all(dim=2)
    return torch.cdist(own, others).masked_fill(~same_label, torch.inf).amin(dim=1) / (1 + own.norm(dim=1))
