"""The curvature of a linear classifier, which is small enough to form where it matters."""

import torch
from torch import Tensor

from lit_attrib.attribution.curvature import class_curvatures
from lit_attrib.attribution.gradients import Gradients
from lit_attrib.attribution.kernels import cholesky
from lit_attrib.attribution.workbench import Workbench

EXACT = 2048  # classes x principal components of the inputs
MOST_CLASSES = 20  # more would leave too few components
_SUBSTEPS = 4


class LinearFlow:
    """Each query's gradient, carried back through training.

    The curvature is exact on the inputs' leading components. On each of the others it is that component's variance
    times the mean curvature in the logits.
    """

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        ((_, inputs),) = Gradients.join(bench.train_gradients(bench.descent)).terms
        variances, basis = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
        self._variances, self._inputs = variances.flip(0).clamp(min=0), inputs @ basis.flip(1)
        ((at_output, asked),) = bench.query_gradients().terms
        self._directions = at_output.T[None] * (asked @ basis.flip(1)).T[:, None]  # (components, classes, queries)

    def back_through(self, steps: float, decay: float, seed: int) -> Tensor:
        """Cross a segment whose weights are in the module, and return each sample's mean pull along the directions."""
        classes, step = self._directions.shape[1], steps / _SUBSTEPS
        curvatures = class_curvatures(self._bench)[:, -classes:, -classes:].to(self._inputs)
        leading = self._inputs[:, : EXACT // classes]
        kept = leading.shape[1]
        exact = leading.new_empty(kept, classes, kept, classes)
        for a, b in torch.triu_indices(classes, classes).T.tolist():
            exact[:, a, :, b] = exact[:, b, :, a] = leading.T @ (curvatures[:, a, b, None] * leading)
        factor = cholesky(exact.view(kept * classes, -1).mul_(step / len(leading)), 1 + step * decay)
        others = step * self._variances[kept:, None, None] * curvatures.mean(dim=0)
        others.diagonal(dim1=1, dim2=2).add_(1 + step * decay)
        inverses, mean = torch.linalg.inv(others), torch.zeros_like(self._directions)
        for _ in range(_SUBSTEPS):
            head, tail = self._directions[:kept], self._directions[kept:]
            self._directions = torch.cat(
                [torch.cholesky_solve(head.flatten(0, 1), factor).reshape(head.shape), inverses @ tail]
            )
            mean += self._directions / _SUBSTEPS

        pulls, start = [], 0
        for block in self._bench.train_gradients(self._bench.descent):
            inputs, start = self._inputs[start : start + len(block)], start + len(block)
            pulls.append(((inputs[:, :, None] * block.terms[0][0][:, None]).flatten(1) @ mean.flatten(0, 1)).cpu())
        return torch.cat(pulls)
