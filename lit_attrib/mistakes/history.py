"""Finding past runs, and their prediction tables, from their folders alone. Nothing here imports torch."""

import re
from dataclasses import dataclass
from pathlib import Path

from lit_attrib.exceptions import InputError
from lit_attrib.storage.files import PathLike, reachable
from lit_attrib.storage.results import CONFIG, TABLE, ForeignFolder, SavedRun, read_run

_PASS = re.compile(r"(val|test)(.*)_epoch(\d+)_step(\d+)(_dataloader_idx_\d+)?(?:_partial)?(?:-(\d+))?")
_BULKY = ("diagnostics", "wandb")  # parts of a run with many folders, each of which costs a remote store a request


@dataclass(frozen=True)
class Skipped:
    folder: Path
    reason: str
    foreign: bool = False


def find_runs(root: PathLike) -> tuple[list[SavedRun], list[Skipped]]:
    """The finished runs under `root`, oldest first, and the folders that are none."""
    root = reachable(root)
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Name the one that holds your runs.")
    found = _survey(root, root, set())
    runs = sorted((run for run in found if isinstance(run, SavedRun)), key=lambda run: run.finished)
    return runs, [entry for entry in found if isinstance(entry, Skipped)]


def _survey(folder: Path, root: Path, seen: set[Path]) -> list[SavedRun | Skipped]:
    try:
        if folder.is_symlink() and not folder.exists():
            return [Skipped(folder, f"it links to {folder.readlink()}, which was moved or removed")]
        if folder.resolve() in seen or _is_bank(folder):
            return []
        seen.add(folder.resolve())
        # Links last, so that a run is listed under its own name and not as `latest`.
        entries = sorted(folder.iterdir(), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        return [Skipped(folder, f"it cannot be read ({error.strerror or error})")]
    skipped = _BULKY if any(entry.name == CONFIG for entry in entries) else ()
    paths = [entry for entry in entries if entry.name[0] != "." and entry.name not in skipped]
    inner = [_survey(path, root, seen) for path in paths if _may_be_a_folder(path)]
    below = [entry for found in inner for entry in found]
    ours = [entry for entry in below if not (isinstance(entry, Skipped) and entry.foreign)]
    try:
        return [_in_place(read_run(folder), root), *ours]
    except ForeignFolder as error:
        # A tree with nothing of ours is named once, at its top.
        holds_ours = ours or [] in inner
        return below if holds_ours or folder == root else [Skipped(folder, str(error), foreign=True)]
    except InputError as error:
        return [Skipped(folder, str(error)), *ours]


def _may_be_a_folder(path: Path) -> bool:
    """A dead link may have led to a run."""
    try:
        return path.is_dir() or (path.is_symlink() and not path.is_file())
    except OSError:  # which looking inside will name
        return True


def _is_bank(folder: Path) -> bool:
    manifest = folder / "manifest.json"
    return manifest.is_file() and b"lit_attrib.bank/" in manifest.read_bytes()


def _in_place(run: SavedRun, root: Path) -> SavedRun | Skipped:
    """A tree of runs may move as a whole. A run that has left its place in the tree is often a second copy."""
    place, written = run.folder.relative_to(root).parts, Path(run.config["output_dir"])
    if written == run.folder.resolve() or written.parts[len(written.parts) - len(place) :] == place:
        return run
    return Skipped(run.folder, f"it was moved from {written}; to list it here, correct output_dir in its {CONFIG}")


def table_path(path: PathLike) -> Path:
    """The prediction table that a file, or the folder of a run, of a Trainer's logs or of a pass stands for."""
    path = reachable(path)
    if not path.exists():
        raise InputError(f"There is no {path}. If it was moved, give its new place.")
    if not path.is_dir():
        return path
    try:
        read_run(path)
    except ForeignFolder:
        return path / TABLE if (path / TABLE).exists() else _last_pass(path)
    except InputError as error:
        raise InputError(f"{path} cannot be used: {error}. Run it again, or name a {TABLE} inside it.") from error
    if not (path / TABLE).exists():
        raise InputError(f"The run {path} has no {TABLE}. Run it with callbacks=diagnostics, which records one.")
    return path / TABLE


def _last_pass(folder: Path) -> Path:
    """By name, since copying changes times: the last test pass, or without any the last validation pass."""
    tables = [*folder.glob(f"diagnostics/*/{TABLE}"), *folder.glob(f"*/{TABLE}")]
    passes = {table: match for table in tables if (match := _PASS.fullmatch(table.parent.name))}
    if not passes:
        raise InputError(f"{folder} is no run and holds no {TABLE}. `lit-attrib runs` lists the runs in a folder.")
    # A new Trainer that only tests counts from step 0 again, so the stage comes first.
    order = {table: (m[1] == "test", int(m[4]), int(m[3]), int(m[6] or 1)) for table, m in passes.items()}
    latest = max(order.values())
    last = sorted(table for table in order if order[table] == latest)
    if len(last) > 1:
        raise InputError(f"{folder} has a table for each of several loaders or heads. Name one, such as {last[0]}.")
    return last[0]
