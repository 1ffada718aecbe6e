"""What all figures share."""

from matplotlib.axes import Axes
from PIL import Image

BLUE, GREY = "#3b6ea5", "#555555"


def short(name: str, most: int = 22) -> str:
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most - 1]}…"


def draw_tile(axes: Axes, x: float, top: float, picture: object, caption: str, colour: str = "black") -> None:
    """A picture above its caption, in a cell one unit wide around `x`, on axes whose y grows downwards.

    All tiles share one axes, since an axes each would take several times as long.
    """
    if isinstance(picture, Image.Image):
        width, height = (0.85 * side / max(picture.size) for side in picture.size)
        axes.imshow(picture.convert("RGB"), extent=(x - width / 2, x + width / 2, top + height, top))
    axes.text(x, top + 0.88, caption, ha="center", va="top", fontsize=8, color=colour, parse_math=False)
