"""From the full model's mistakes to the training data behind them."""

from typing import Any

from lit_attrib.attribution.attribute import Attributor
from lit_attrib.causes import auditing, blaming
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number
from lit_attrib.reports.frames import as_rows
from lit_attrib.stages.attribute import attributors, check_attributors
from lit_attrib.stages.state import Run


def blame(run: Run) -> None:
    options, (method, own) = dict(run.settings["blame"]), _the_attributor(run)
    runs, remove = options.pop("runs"), options.pop("remove")
    found = blaming.blame(
        run.module, run.data, run.data, run.loop, attributor=method, **{"seed": run.config.seed} | options | own
    )
    run.results["blame"] = {"method": found.scores.details.get("method"), "errors": found.errors["query"].tolist()}
    run.tables.append(as_rows(found.errors[["query", "label", "prediction", "confidence", "margin"]]))
    try:
        if runs:
            proof = found.prove(remove=remove, runs=runs)
            run.results["blame"]["proof"] = proof.to_dict("index")
            run.tables.append(as_rows(proof))
    finally:  # a proof that fails must not cost the blame
        found._show(run.writer)


def check_blame(run: Run) -> None:
    if "blame" not in run.settings:
        raise InputError("The stage blame needs the keys of blame. Start from stages=blame.")
    _the_attributor(run)
    for key in ("num_errors", "top"):
        whole_number(f"blame.{key}", run.settings["blame"][key], least=1)
    if (runs := run.settings["blame"]["runs"]) != 0:
        whole_number("blame.runs, unless 0,", runs, least=2)
    if (remove := run.settings["blame"]["remove"]) is not None:
        whole_number("blame.remove", remove, least=1)
    check_attributors(run)


def _the_attributor(run: Run) -> tuple[Attributor, dict[str, Any]]:
    methods = list(attributors(run).values())
    if len(methods) != 1:
        raise InputError(f"Blame takes one attributor, and the config has {len(methods)}. Add attributor=auto.")
    return methods[0]


def audit(run: Run) -> None:
    found = auditing.audit(run.bank(), run.make_module(), run.data, run.data, **run.devices)
    found._show(run.writer)
    counts = found.queries["verdict"].value_counts()
    run.results["audit"] = {"queries": counts.to_dict()}
    run.tables += [
        as_rows(
            found.train[["index", "label", "suggested", "p_wrong", "held_out_probability", "memorisation"]].head(5)
        ),
        as_rows(counts.to_frame("queries")),
    ]
