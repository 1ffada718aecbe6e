"""A folder of pictures with one subfolder per class."""

import unicodedata
from pathlib import Path

from PIL import Image

from lit_attrib.data.pictures import Labelled, open_picture
from lit_attrib.exceptions import InputError, one_line

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def read_class_folders(root: Path) -> Labelled:
    """Classes are in the order of their names, as in torchvision's ImageFolder."""
    folders = sorted(folder for folder in root.iterdir() if folder.is_dir() and not _is_litter(folder, root))
    if not folders:
        raise InputError(
            f"{root} has no class folders, MNIST or CIFAR-10 files. Lay pictures out as <class>/<picture>."
        )
    if all(folder.name.lower() in _SPLITS for folder in folders):
        raise InputError(f"{root} holds splits rather than classes. Name one of them, such as {folders[0]}.")
    by_class = [
        sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES and not _is_litter(path, root))
        for folder in folders
    ]
    if empty := [str(folder) for folder, paths in zip(folders, by_class, strict=True) if not paths]:
        raise InputError(f"There are no pictures in {', '.join(empty)}. Add some, or remove the folder.")
    paths = [path for own in by_class for path in own]
    _require_readable(paths)
    labels = [label for label, own in enumerate(by_class) for _ in own]
    # macOS stores an accent as a character of its own.
    return Labelled(paths, labels, [unicodedata.normalize("NFC", folder.name) for folder in folders])


def _is_litter(path: Path, root: Path) -> bool:
    return any(part.startswith(".") or part in ("__MACOSX", "__pycache__") for part in path.relative_to(root).parts)


def _require_readable(paths: list[Path]) -> None:
    """Decoding everything once costs little beside a model, and spares the user a failure near the end."""
    problems = []
    for path in paths:
        try:
            open_picture(path)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            problems.append(f"\n  {path} ({one_line(error)})")
    if problems:
        raise InputError(f"{len(problems)} pictures cannot be read. Replace or remove them:{''.join(problems[:20])}")
