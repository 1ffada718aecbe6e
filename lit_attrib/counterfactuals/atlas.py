"""Every character in every font, and the points that stand for them in a latent."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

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


@dataclass(frozen=True)
class Atlas:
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
