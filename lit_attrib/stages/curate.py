"""From the training data to edits of it, and to what they gain."""

from lit_attrib.capture.sources import query_source
from lit_attrib.causes import curating
from lit_attrib.causes.edits import POLICIES, Edits
from lit_attrib.causes.scoring import MEASURES
from lit_attrib.causes.verifying import verify
from lit_attrib.exceptions import InputError
from lit_attrib.options import one_of, whole_number
from lit_attrib.reports.frames import as_rows
from lit_attrib.stages.state import Run


def curate(run: Run) -> None:
    options = run.settings["curate"]
    if options["edits"]:
        edits = Edits.load(options["edits"])
    else:
        edits = curating.curate(run.loop, **{key: options[key] for key in ("policy", "splits", "label")})
        run.tables.append(as_rows(edits.trials.round(4)))
    edits._show(run.writer)
    counts = {"dropped": len(edits.dropped), "relabelled": len(edits.relabelled)}
    run.results["curate"] = {"policy": edits.policy, "estimated_wrong": edits.estimated_wrong, **counts}
    run.writer.flush()
    if options["runs"]:
        gain = verify(run.loop, edits, run.data, **{key: options[key] for key in ("runs", "measure", "label")})
        gain._show(run.writer)
        run.results["curate"] |= {"helped": gain.helped, "gain": gain.table.to_dict("index")}
        run.tables.append(as_rows(gain.table[["before", "after", "random", "change", "low", "high"]].round(4)))


def check_curate(run: Run) -> None:
    if not (options := run.settings.get("curate")):
        raise InputError("The stage curate needs the keys of curate. Start from stages=curate.")
    one_of("curate.policy", options["policy"], ("auto", *POLICIES))
    if options["measure"] is not None:
        one_of("curate.measure", options["measure"], MEASURES)
    whole_number("curate.splits", options["splits"], least=2)
    if options["edits"]:
        Edits.load(options["edits"]).require_own(run.loop.source.loader.dataset)
    if options["runs"] != 0:
        whole_number("curate.runs, unless 0,", options["runs"], least=2)
        try:
            query_source(run.data, run.make_module())
        except InputError as error:
            raise InputError(f"{error} Or skip verifying the edits, with curate.runs=0.") from error
