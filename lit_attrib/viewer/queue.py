"""The suspects of a curation or an audit, with all that the file of a reviewer's edits must hold."""

import hashlib
import json
from collections import defaultdict
from typing import Any

from lit_attrib.storage.stored import AUDIT, CURATION
from lit_attrib.viewer.logs import Folder
from lit_attrib.viewer.stored import read_stored, records

_EDITS = "edits.csv"
_CLASSES = ("suggested", "label")
_SHOWN = ("index", *_CLASSES, "suggested_name", "label_name", "p_wrong", "reason", "action", "new_label", "source")


def read_queue(folder: Folder) -> dict[str, Any]:
    """A suspect's `suggested` is a new label as edits.csv takes it, whatever its proposed action is."""
    queue = _of_curation(folder) if folder.has("curation.json") else _of_audit(folder)
    queue["suspects"] = [{name: row.get(name) for name in _SHOWN} for row in queue["suspects"]]
    # The browser keeps decisions under this name, so they follow the suspects and not the address of the page.
    asked = [queue["fingerprint"], [(row["index"], row["label"], row["p_wrong"]) for row in queue["suspects"]]]
    return queue | {"id": hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]}


def _of_curation(folder: Folder) -> dict[str, Any]:
    """The edits come from edits.csv, as they do for `Edits.load`: it has them all, and someone may have changed it."""
    from lit_attrib.storage.edits_file import read_edits, task_of  # late, because it brings pandas

    stored = read_stored(folder, CURATION)
    if not folder.has(_EDITS):
        raise FileNotFoundError(f"there is no {_EDITS}")
    frame, fingerprint, chosen_on = read_edits(folder.path(_EDITS))
    kind = task_of(frame) or "classes"
    frame = frame.reindex(columns=list(dict.fromkeys([*frame, *_SHOWN])))
    suspects = records(stored["tables"]["suspects"])
    listed = frame["index"].isin([row["index"] for row in suspects])
    # A new label is copied from a sample of its class, so the soundest of each class stays in the file.
    donors = ~frame["label"].duplicated(keep="last") & (kind == "classes")
    edits = frame[["index", "label", "action", "new_label"]].astype(object)
    edits = edits.where(edits.notna(), None)
    current = edits[listed].set_index("index")[["action", "new_label"]].to_dict("index")
    if kind == "classes":
        pairs = (frame[[column, f"{column}_name"]].dropna().drop_duplicates() for column in _CLASSES)
        names = {int(number): name for own in pairs for number, name in own.itertuples(index=False)}
    else:
        cells = [cell for cell in records(stored["tables"].get("cells", {})) if "output" in cell]
        names, suggested = {cell["output"]: cell["name"] for cell in cells}, _suggested_values(cells)
        for row in (row for row in suspects if row.get("suggested") is None):
            row["suggested"] = suggested.get(row["index"])
    return {
        "figures": stored["figures"],
        "suspects": [row | current.get(row["index"], {"action": "keep", "new_label": None}) for row in suspects],
        "kind": kind,
        "rest": edits[~listed & ((frame["action"] != "keep") | donors)].to_numpy().tolist(),
        "class_names": names,
        "previews": stored["previews"].get("train", {}),
        "fingerprint": fingerprint,
        "chosen_on": chosen_on,
    }


def _suggested_values(cells: list[dict[str, Any]]) -> dict[int, float | str]:
    """For each sample, new values for its outputs that are more likely wrong than right, or else for its likeliest.

    `cells` has the likeliest first.
    """
    from lit_attrib.storage.edits_file import as_cell

    values: dict[int, dict[int, float]] = defaultdict(dict)
    for cell in cells:
        if cell["p_wrong"] > 0.5 or cell["index"] not in values:
            values[cell["index"]][cell["output"]] = cell["suggested"]
    return {index: as_cell(dict(sorted(own.items()))) for index, own in values.items()}


def _of_audit(folder: Folder) -> dict[str, Any]:
    """An audit proposes no edits. Of another task than classes, it stores neither which it is nor any new label."""
    stored = read_stored(folder, AUDIT)
    rows, previews = records(stored["tables"]["train"]), stored["previews"]["train"]
    for row in rows:
        row["action"] = "keep"
        for one in _CLASSES:
            row[f"{one}_name"], row[one] = row[one], row[f"{one}_number"] if row[f"{one}_number"] >= 0 else None
    names = {row[one]: row[f"{one}_name"] for one in _CLASSES for row in rows if row[one] is not None}
    donors = {row["label"]: row["index"] for row in rows if row["label"] is not None}
    return {
        "figures": {"maker": "audit"},
        "suspects": [row for row in rows if str(row["index"]) in previews],
        "kind": "classes" if names else None,
        "rest": [[index, label, "keep", None] for label, index in donors.items() if str(index) not in previews],
        "class_names": names,
        "previews": previews,
        "fingerprint": "",
        "chosen_on": "",
    }
