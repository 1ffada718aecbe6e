"""The suspects of a curation or an audit, with all that the file of a reviewer's edits must hold."""

import hashlib
import json
from typing import Any

from lit_attrib.storage.stored import AUDIT, CURATION
from lit_attrib.viewer.logs import Folder
from lit_attrib.viewer.stored import read_stored, records

_EDITS = "edits.csv"
_CLASSES = ("suggested", "label")
_SHOWN = ("index", *_CLASSES, "suggested_name", "label_name", "p_wrong", "reason", "action", "new_label", "source")


def read_queue(folder: Folder) -> dict[str, Any]:
    queue = _of_curation(folder) if folder.has("curation.json") else _of_audit(folder)
    queue["suspects"] = [{name: row.get(name) for name in _SHOWN} for row in queue["suspects"]]
    # The browser keeps decisions under this name, so they follow the suspects and not the address of the page.
    asked = [queue["fingerprint"], [(row["index"], row["label"], row["p_wrong"]) for row in queue["suspects"]]]
    return queue | {"id": hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]}


def _of_curation(folder: Folder) -> dict[str, Any]:
    """The edits come from edits.csv, as they do for `Edits.load`: it has them all, and someone may have changed it."""
    from lit_attrib.storage.edits_file import read_edits  # late, because it brings pandas

    stored = read_stored(folder, CURATION)
    if not folder.has(_EDITS):
        raise FileNotFoundError(f"there is no {_EDITS}")
    frame, fingerprint, chosen_on = read_edits(folder.path(_EDITS))
    kind = str(frame["task"].iloc[0]) if "task" in frame and len(frame) else "classes"
    frame = frame.reindex(columns=list(dict.fromkeys([*frame, *_SHOWN])))
    suspects = records(stored["tables"]["suspects"])
    listed = frame["index"].isin([row["index"] for row in suspects])
    # A new label is copied from a sample of its class, so the soundest of each class stays in the file.
    donors = ~frame["label"].duplicated(keep="last") & (kind == "classes")
    edits = frame[["index", "label", "action", "new_label"]].astype(object)
    edits = edits.where(edits.notna(), None)
    current = edits[listed].set_index("index")[["action", "new_label"]].to_dict("index")
    names = {
        int(number): name
        for column in (_CLASSES if kind == "classes" else ())
        for number, name in frame[[column, f"{column}_name"]].dropna().drop_duplicates().itertuples(index=False)
    }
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


def _of_audit(folder: Folder) -> dict[str, Any]:
    """An audit proposes no edits."""
    stored = read_stored(folder, AUDIT)
    rows, previews = records(stored["tables"]["train"]), stored["previews"]["train"]
    names = {row[f"{one}_number"]: row[one] for one in _CLASSES for row in rows if row[f"{one}_number"] >= 0}
    suspects = [
        row
        | {"action": "keep"}
        | {f"{one}_name": row[one] for one in _CLASSES}
        | {one: row[f"{one}_number"] if row[f"{one}_number"] >= 0 else None for one in _CLASSES}
        for row in rows
        if str(row["index"]) in previews
    ]
    return {
        "figures": {"maker": "audit"},
        "suspects": suspects,
        "kind": "classes",  # with no names for other tasks, whose samples can then only be kept or dropped
        "rest": [],
        "class_names": names,
        "previews": previews,
        "fingerprint": "",
        "chosen_on": "",
    }
