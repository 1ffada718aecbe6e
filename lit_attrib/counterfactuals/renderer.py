"""The generator G: from latents to images, differentiably and with nothing to train."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_attrib.counterfactuals.atlas import SIDE, atlas
from lit_attrib.counterfactuals.latents import CHARACTER, DIMENSIONS, FONT, STYLE

_SHARPNESS = 5  # at an embedding, its own glyph then has 99% of the weight
_FAINT = 1e-6  # a glyph with less weight is left out


class Renderer(nn.Module):
    """Maps latents (N, 11), clamped between `low` and `high`, to images (N, 1, 32, 32) in [-1, 1].

    Between embeddings it cross-fades their glyphs. Its sums are `embedding_bag`s rather than matrix products: those
    skip the faint glyphs, which are nearly all, and round an image in the same way whatever batch it is in.
    """

    glyphs: Tensor
    characters: Tensor
    fonts: Tensor
    grids: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        # A sampling grid is linear in the six entries of its affine map.
        grids = F.affine_grid(torch.eye(6).view(6, 2, 3), [6, 1, SIDE, SIDE], align_corners=False)
        tables = {"glyphs": atlas().glyphs.view(-1, SIDE * SIDE), "grids": grids.flatten(1)}
        points = {"characters": atlas().characters, "fonts": atlas().fonts, "low": low, "high": high}
        for name, value in (tables | points).items():
            self.register_buffer(name, value)

    def forward(self, latents: Tensor) -> Tensor:
        latents = latents.reshape(-1, DIMENSIONS).to(self.low).clamp(self.low, self.high)
        colour, *pose = latents[:, STYLE].unbind(dim=1)
        ink = F.grid_sample(self._blend(latents), self._grid(*pose), align_corners=False)
        return (2 * ink - 1) * torch.where(colour > 0, -1, 1).to(ink).view(-1, 1, 1, 1)

    def _blend(self, latents: Tensor) -> Tensor:
        characters, fonts = _weights(latents[:, CHARACTER], self.characters), _weights(latents[:, FONT], self.fonts)
        weights = (characters[:, :, None] * fonts[:, None]).flatten(1)
        rows, glyphs = (weights > _FAINT).nonzero(as_tuple=True)
        starts = torch.searchsorted(rows.contiguous(), torch.arange(len(latents), device=rows.device))
        blend = F.embedding_bag(glyphs, self.glyphs, starts, mode="sum", per_sample_weights=weights[rows, glyphs])
        return blend.view(-1, 1, SIDE, SIDE)

    def _grid(self, scale: Tensor, shift_x: Tensor, shift_y: Tensor, rotation: Tensor) -> Tensor:
        """Where in the upright glyph each pixel of the image lies: the inverse of scaling, turning and shifting."""
        size, angle, x, y = 0.85 + 0.085 * scale, 0.2 * rotation, 0.06 * shift_x, 0.06 * shift_y
        cos, sin = angle.cos() / size, angle.sin() / size
        maps = torch.stack([cos, sin, -cos * x - sin * y, -sin, cos, sin * x - cos * y], dim=1)
        entries = torch.arange(6, device=maps.device).expand_as(maps)
        return F.embedding_bag(entries, self.grids, mode="sum", per_sample_weights=maps).view(-1, SIDE, SIDE, 2)


def _weights(points: Tensor, embeddings: Tensor) -> Tensor:
    distances = (points[:, None] - embeddings).square().sum(dim=2)
    weights = (-_SHARPNESS * distances / torch.pdist(embeddings).min().square()).softmax(dim=1)
    return F.threshold(weights, _FAINT, 0)  # or their products would be denormal numbers, on which a CPU crawls
