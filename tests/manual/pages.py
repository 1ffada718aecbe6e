import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES |= {f"internals/{path.stem}": path for path in sorted(ROOT.glob("docs/internals/*.md"))}
FENCE = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def commands_in(block):
    return block.replace("\\\n", " ").splitlines()
