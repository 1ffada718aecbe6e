"""The list of past runs."""

from collections.abc import Sequence

from lit_attrib.reports.summary import main_figures
from lit_attrib.reports.terminal import aligned, printable
from lit_attrib.storage.results import SavedRun

_COLUMNS = {
    "accuracy": "accuracy",
    "ece": "ECE",
    "perplexity": "perplexity",
    "iou": "IoU",
    "rmse": "RMSE",
    "lds": "best LDS",
    "behavior_failure_rate": "cases failed",
    "counterfactual_score": "best explainer",
}


def run_lines(runs: Sequence[SavedRun]) -> list[str]:
    """A header and a line per run, with the columns that any of them has a figure for."""
    figures = [main_figures(run.results) for run in runs]
    shown = [name for name in _COLUMNS if any(name in own for own in figures)]
    rows = [["run", "model", *(_COLUMNS[name] for name in shown), ""]]
    for run, own in zip(runs, figures, strict=True):
        cells = [f"{own[name]:.3f}" if name in own else "-" for name in shown]
        flags = [flag.upper() for flag in ("partial", "untrained") if run.results.get(flag)]
        rows.append([str(run.folder), _model(run), *cells, " ".join(flags)])
    return aligned([list(map(printable, row)) for row in rows])


def _model(run: SavedRun) -> str:
    """Its name or else its class, if the run used it; the counterfactual benchmark brings its own."""
    model = run.config.get("model")
    if not isinstance(model, dict) or run.config["stages"] == ["explain"]:
        return "-"
    return str(model.get("name") or str(model.get("_target_")).rpartition(".")[2])
