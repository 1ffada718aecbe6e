"""What MkDocs needs to build the site from pages that are also read in the repository."""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
OUTSIDE = {"index.md": ROOT / "README.md", "changelog.md": ROOT / "CHANGELOG.md"}
LINK = re.compile(r"\[([^\]\n]*)\]\((?!https?:)([^)#\s]+)(#[^)]*)?\)")


def on_config(config: Any) -> None:
    """The navigation follows the README's tables of pages. A page that they lack goes under its folder's name."""
    sections: dict[str, list[str]] = {}
    manual = OUTSIDE["index.md"].read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    titles = {}
    for title, rows in re.findall(r"^\| ([^|]+) \|.*\n\|---.*\n((?:\|.*\n)+)", manual, re.MULTILINE):
        for name, target in re.findall(r"^\| \[(.+?)\]\((.+?)\)", rows, re.MULTILINE):
            titles[page := _name_in_site(ROOT / target)] = name
            sections.setdefault(title, []).append(page)
    for page in sorted(path.relative_to(DOCS) for path in DOCS.rglob("*.md")):
        if page.as_posix() not in titles:
            sections.setdefault(page.parent.name.capitalize() or "More", []).append(page.as_posix())
    config.nav = [{"Home": "index.md"}] + [
        {title: [{titles[page]: page} if page in titles else page for page in pages]}
        for title, pages in sections.items()
    ]


def on_files(files: Files, config: Any) -> None:
    for name, path in OUTSIDE.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    for path in ROOT.glob("examples/*.ipynb"):
        files.append(File.generated(config, path.name, abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository. One to a file that is no part of the site becomes plain text."""
    source = OUTSIDE.get(page.file.src_uri, DOCS / page.file.src_uri)

    def moved(link: re.Match[str]) -> str:
        target = (source.parent / link[2]).resolve()
        if not target.exists():  # for MkDocs to report
            return link[0]
        if not (name := _name_in_site(target)):
            return link[1]
        return f"[{link[1]}]({Path(os.path.relpath(name, Path(page.file.src_uri).parent)).as_posix()}{link[3] or ''})"

    return LINK.sub(moved, markdown)


def _name_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS) and path.is_file():
        return path.relative_to(DOCS).as_posix()
    if path.suffix == ".ipynb":
        return path.name
    return next((name for name, own in OUTSIDE.items() if own == path), "")
