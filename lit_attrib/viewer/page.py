"""report.html: the front end and the results of one folder, in one file that needs nothing else."""

import base64
import hashlib
import html
from pathlib import Path
from typing import Any

from lit_attrib.storage.files import atomic_write
from lit_attrib.storage.stored import small_uri
from lit_attrib.viewer.logs import Folder, find_runs
from lit_attrib.viewer.parts import PARTS, as_json, read_part

REPORT = "report.html"
MOST_BYTES = 20_000_000  # of results, which still goes by mail
MOST_ROWS = 100_000
_LARGE_PICTURE = 8000  # letters of a preview's address
_TOO_LARGE = "This did not fit into the report. Open the folder in TensorBoard, whose lit_attrib tab shows it."
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<body>
<noscript>This report needs JavaScript. The file findings.md beside it has the findings as text.</noscript>
<script type="application/json" id="results">{results}</script>
<script type="module">{script}</script>
"""


def write_report(source: Path, destination: Path | None = None) -> None:
    """Write the latest results of each kind under `source` into a page, in that folder or in `destination`."""
    own = [one for run in find_runs(source) if run["name"] == "." for one in run["folders"]]
    folders = [one for one in own if not one["superseded"]]
    parts, room = [], MOST_BYTES
    for part in PARTS:
        for folder in reversed(folders):
            if part in folder["parts"]:
                options = {"most": MOST_ROWS} if part == "predictions" else {}
                content = read_part(Folder(source, folder["path"]), part, **options)
                text = as_json(content if part == "worst" else _with_small_pictures(content))  # masks stay exact
                text = text if len(text) <= room else as_json({"problem": _TOO_LARGE})
                room -= len(text)
                parts.append(f"{as_json(part + ':' + folder['path'])}:{text}")
    title = source.absolute().name
    listing = as_json({"logdir": title, "runs": [{"name": ".", "time": 0, "folders": folders}]})
    script = Path(__file__).with_name("app.js").read_text(encoding="utf-8")
    page = _PAGE.format(
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        title=html.escape(f"{title} - lit_attrib"),
        results=f'{{"listing":{listing},"parts":{{{",".join(parts)}}}}}',
        script=script,
    )
    with atomic_write((destination or source) / REPORT) as draft:
        draft.write_bytes(page.encode("utf-8", "backslashreplace"))


def _with_small_pictures(part: dict[str, Any]) -> dict[str, Any]:
    """A thousand photographs as PNG would fill the page."""
    pending = [part.get("previews", {})]
    while pending:
        node = pending.pop()
        if len(node.get("picture", "")) > _LARGE_PICTURE:
            node["picture"] = small_uri(base64.b64decode(node["picture"].partition(",")[2]))
        pending += [inner for inner in node.values() if isinstance(inner, dict)]
    return part
