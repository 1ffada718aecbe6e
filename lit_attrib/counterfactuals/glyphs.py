"""The generator G, from eleven numbers to the image of a character. It is differentiable, and has nothing to train."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor, nn
from torch.nn import functional as F

# The parts of a latent.
CHARACTER = slice(0, 3)  # an embedding; it causes the label
FONT = slice(3, 6)  # an embedding; it is only correlated with the label
STYLE = slice(6, 11)  # colour, scale, x and y shift, rotation; they are independent of the label
DIMENSIONS = 11

SIDE = 32
CHARACTERS = "ABCDEFGHJKLMNPQRSTUVWXYZabdefghijkmnqrty23456789"  # without look-alikes
# matplotlib ships these, so the benchmark depends on no font of the system.
FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
    *("cmr10", "cmb10", "cmss10", "cmti10", "cmtt10"),
)
_DRAWN, _SHRUNK = 96, 26  # pixels: the font's size, and then the ink's longer side

_SHARPNESS = 5  # at an embedding, its own glyph then has 99% of the weight
_FAINT = 1e-6  # a glyph with less weight is left out


@dataclass(frozen=True)
class Atlas:
    """Every character in every font, and the points that stand for them in a latent."""

    glyphs: Tensor  # (characters, fonts, SIDE, SIDE), with ink at 1
    characters: Tensor  # (characters, 3)
    fonts: Tensor  # (fonts, 3)


@cache
def atlas() -> Atlas:
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    files = (str(folder / f"{name}.ttf") for name in FONTS)
    faces = [ImageFont.truetype(file, _DRAWN, layout_engine=ImageFont.Layout.BASIC) for file in files]
    glyphs = np.array([[_draw(character, face) for face in faces] for character in CHARACTERS]) / 255
    arrays = glyphs, _embed(glyphs), _embed(glyphs.swapaxes(0, 1))
    with torch.inference_mode(False):  # these outlive the caller's mode, and gradients must pass through them
        return Atlas(*(torch.tensor(array, dtype=torch.float32) for array in arrays))


def _draw(character: str, face: ImageFont.FreeTypeFont) -> np.ndarray:
    sheet = Image.new("L", (2 * _DRAWN, 2 * _DRAWN))
    ImageDraw.Draw(sheet).text((_DRAWN, _DRAWN), character, fill=255, font=face, anchor="mm")
    ink = ImageOps.contain(sheet.crop(sheet.getbbox()), (_SHRUNK, _SHRUNK), Image.Resampling.LANCZOS)
    tile = Image.new("L", (SIDE, SIDE))
    tile.paste(ink, ((SIDE - ink.width) // 2, (SIDE - ink.height) // 2))
    return np.asarray(tile)


def _embed(items: np.ndarray) -> np.ndarray:
    """Evenly spread points, dealt out so that items that look alike are neighbours.

    The principal components themselves would crowd, and G could not then draw one item without its neighbour.
    """
    pixels = items.reshape(len(items), -1)
    centred = pixels - pixels.mean(axis=0)
    components = np.linalg.eigh(centred @ centred.T).eigenvectors[:, :-4:-1] * np.sqrt(len(items))
    components *= np.sign(components[np.abs(components).argmax(axis=0), range(3)])  # LAPACK's signs are arbitrary
    points = _sphere(len(items))
    return points[linear_sum_assignment(cdist(components, points, "sqeuclidean"))[1]]


def _sphere(count: int) -> np.ndarray:
    """A Fibonacci lattice. Its radius gives each axis unit variance, so latents need no standardising."""
    steps = np.arange(count) + 0.5
    height, longitude = 1 - 2 * steps / count, steps * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return np.sqrt(3) * np.stack([ring * np.cos(longitude), ring * np.sin(longitude), height], axis=1)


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
