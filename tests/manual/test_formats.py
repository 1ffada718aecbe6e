"""The page on files lists every stored format, at the version that is written today."""

import re

from tests.manual.pages import ROOT, text_of


def test_every_format_is_listed_with_its_version():
    source = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "lit_attrib").rglob("*.py"))
    formats = {f"{name}/{version}" for name, version in re.findall(r'Format\("(lit_attrib\.\w+)", (\d+)\)', source)}
    assert formats and formats - set(re.findall(r"`(lit_attrib\.\w+/\d+)`", text_of("files"))) == set()
