"""Each part of a folder of results, in the form that the front end takes. `frontend/src/data.ts` has their types."""

import base64
import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from lit_attrib.exceptions import InputError, one_line
from lit_attrib.storage.files import Format
from lit_attrib.storage.results import FORMAT as RUN
from lit_attrib.storage.results import RESULTS
from lit_attrib.storage.stored import BLAME, FINDINGS, GAIN, LDS, LETTERS, PASS_PREVIEWS, PREVIEWS, WORST, small_uri
from lit_attrib.viewer.logs import Folder
from lit_attrib.viewer.predictions import packed, read_predictions
from lit_attrib.viewer.queue import read_queue
from lit_attrib.viewer.stored import read_csv, read_json, read_stored, records

BEHAVIOR = Format("lit_attrib.behavior_results", 1)
_CASES = 20  # of one behavioural test
_FIGURE_BYTES = 4_000_000  # of one folder


def read_part(folder: Folder, part: str, **options: Any) -> dict[str, Any]:
    """A part that cannot be read has only a `problem`, in words for the page."""
    try:
        return _READERS[part](folder, **options)
    except InputError as error:
        return {"problem": str(error)}
    except Exception as error:  # files that are half written or someone else's can be wrong in any way
        where = "this folder" if folder.name == "." else folder.name
        return {
            "problem": f"The {part} in {where} cannot be read. The file may be half written, or not from lit_attrib.",
            "cause": one_line(error),
        }


def as_json(content: Any) -> str:
    """In ASCII and with no `<`, so that it can also stand inside a page."""
    return json.dumps(content, default=packed, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _findings(folder: Folder) -> dict[str, Any]:
    if folder.has("findings.json"):
        return {"findings": list(read_json(folder, "findings.json", FINDINGS)["findings"])}
    results = read_json(folder, RESULTS, RUN)  # which is all that the first release has
    leads = {"untrained": "WARNING: ", "partial": "PARTIAL: the evaluation was stopped, because "}
    caveats = [f"{lead}{results[key]}." for key, lead in leads.items() if results.get(key)]
    return {"findings": [{"subject": "run", "heading": "", "sentences": caveats}] if caveats else []}


def _previews(folder: Folder) -> dict[str, Any]:
    if folder.has("previews.json"):
        stored = read_stored(folder, PREVIEWS)
        return {"fingerprint": stored["figures"]["fingerprint"], "previews": stored["previews"]["samples"]}
    saved = [row for row in read_csv(folder, "false_positives.csv") if row["file"].endswith((".png", ".txt"))]
    previews = {}
    for row in saved[:PASS_PREVIEWS]:
        with suppress(OSError):  # people may tidy these away
            content = folder.read(row["file"])
            if row["file"].endswith(".txt"):
                previews[row["index"]] = {"text": content.decode()[:LETTERS]}
            else:
                previews[row["index"]] = {"picture": small_uri(content)}
    return {"fingerprint": None, "previews": previews}


def _worst(folder: Folder) -> dict[str, Any]:
    stored = read_stored(folder, WORST)
    tables = {name: records(own) for name, own in stored.pop("tables").items() if name in ("spans", "tokens", "images")}
    return stored | tables


def _slices(folder: Folder) -> dict[str, Any]:
    slices = _with_numbers(read_csv(folder, "slices.csv"), ["slice", "size", "errors", "error_rate", "low", "high"])
    samples = read_csv(folder, "slices_samples.csv")
    return {
        "slices": [one | {"weak": one["weak"] == "True"} for one in slices],
        **{name: np.array([int(row[name]) for row in samples], np.int64) for name in ("index", "slice")},
        "held_out": np.array([row["held_out"] == "True" for row in samples], bool),
    }


def _blame(folder: Folder) -> dict[str, Any]:
    names = ("errors", "samples", "proof")
    if folder.has("blame.json"):
        stored = read_stored(folder, BLAME)
        tables = {name: records(stored["tables"].get(name, {})) for name in names}
        return tables | {"method": stored["figures"]["method"], "previews": stored["previews"]}
    numbers = ["query", "index", "confidence", "score", "removed", "change", "low", "high", "flipped", "accuracy"]
    rows = {name: read_csv(folder, file) if folder.has(file := f"blame_{name}.csv") else [] for name in names}
    return {name: _with_numbers(own, numbers) for name, own in rows.items()} | {"method": None, "previews": {}}


def _gain(folder: Folder) -> dict[str, Any]:
    stored = read_stored(folder, GAIN)
    return {"figures": stored["figures"]} | {name: records(stored["tables"][name]) for name in ("measures", "runs")}


def _leaderboard(folder: Folder) -> dict[str, Any]:
    if folder.has("lds.json"):
        stored = read_stored(folder, LDS)
        tables = {name: records(stored["tables"][name]) for name in ("methods", "details")}
        return tables | {"queries": stored["tables"]["queries"], "previews": stored["previews"]} | stored["figures"]
    results = read_json(folder, RESULTS, RUN)
    methods = [{"attributor": name} | row for name, row in results["leaderboard"].items()]
    return {"methods": methods, "details": [], "queries": {}, "previews": {}, "target": None}


def _behavior(folder: Folder) -> dict[str, Any]:
    def worst(cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
        bad = [case for case in cases if case["outcome"] in ("failed", "errored")]
        bad.sort(key=lambda case: -(case["severity"] or 0))
        return [case | {"inputs": [text[:LETTERS] for text in case["inputs"]]} for case in bad[:_CASES]]

    tests = read_json(folder, RESULTS, BEHAVIOR)["tests"]
    return {"tests": [test | {"id": name, "cases": worst(test["cases"])} for name, test in tests.items()]}


def _figures(folder: Folder) -> dict[str, Any]:
    figures, room = {}, _FIGURE_BYTES
    for name, info in folder.entries().items():
        if name.endswith(".png") and info["size"] <= room:
            with suppress(OSError, InputError):
                content = base64.b64encode(folder.read(name)).decode()
                figures[name.removesuffix(".png")] = f"data:image/png;base64,{content}"
                room -= info["size"]
    return {"figures": figures}


def _with_numbers(rows: list[dict[str, str]], columns: Iterable[str]) -> list[dict[str, Any]]:
    def number(cell: str) -> float | None:
        return value if math.isfinite(value := float(cell or "nan")) else None

    return [{**row, **{name: number(row[name]) for name in columns if name in row}} for row in rows]


_READERS: dict[str, Callable[..., dict[str, Any]]] = {
    "findings": _findings,
    "predictions": read_predictions,
    "previews": _previews,
    "worst": _worst,
    "slices": _slices,
    "behavior": _behavior,
    "gain": _gain,
    "queue": read_queue,
    "blame": _blame,
    "leaderboard": _leaderboard,
    "figures": _figures,
}
PARTS = tuple(_READERS)  # from the one that a report can least do without
