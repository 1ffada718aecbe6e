"""RegressionMonitor."""

import numpy as np

from lit_attrib.callbacks.monitor import Monitor
from lit_attrib.callbacks.passes import Pass
from lit_attrib.callbacks.worst import worst_errors
from lit_attrib.metrics import regression
from lit_attrib.reports.regression import intervals_figure, on_errors, on_intervals
from lit_attrib.reports.worst import show_worst
from lit_attrib.reports.writer import ReportWriter
from lit_attrib.storage.table import PredictionTable


class RegressionMonitor(Monitor):
    """Logs `regression/mae`, `rmse`, `r2` and `bias`, draws the residuals and lists the worst errors.

    If the step scores a variance with `gaussian_nll_loss`, it also judges the intervals that follow from that.
    """

    _needs_inputs = True
    _kinds, _instead = ("regression",), "Use Diagnostics. If the labels were misread, say task='regression'."

    def _measure(self, done: Pass) -> dict[str, float]:
        table = done.table
        if table.task != "regression":  # a pass without any labelled sample
            return {}
        figures = regression.mean_errors(done.error_sums) | {"samples": len(table), "invalid": table.invalid}
        figures |= {} if table.variance is None else regression.interval_figures(*_errors_and_variances(table.whole()))
        return {f"regression/{name}": value for name, value in figures.items()}

    def _draw(self, done: Pass, writer: ReportWriter) -> None:
        table, per_output = done.table, regression.errors_of(done.error_sums)
        columns = [column.tolist() for column in (done.error_sums[0].astype(int), *per_output.values())]
        rows = list(zip(table.class_names, *columns, strict=True))
        writer.table("regression/per_output", ["output", "labels", *per_output], rows)
        sentences = on_errors(regression.mean_errors(done.error_sums), table.class_names, per_output["r2"])
        if table.variance is not None:
            errors = _errors_and_variances(table.whole())
            sentences.append(on_intervals(regression.interval_figures(*errors)["coverage_95"], len(errors[0])))
            figure = intervals_figure(done.title("Intervals"), regression.LEVELS, regression.coverage(*errors))
            writer.figure("regression/intervals", figure)
        writer.say("regression", *sentences)
        show_worst(writer, worst_errors(done), done.title)


def _errors_and_variances(table: PredictionTable) -> tuple[np.ndarray, np.ndarray]:
    assert table.variance is not None
    known = ~table.labels.isnan()
    errors = (table.logits - table.labels)[known].nan_to_num(np.inf, np.inf, np.inf)
    return errors.numpy(), table.variance[known].double().nan_to_num(1).clamp(min=1e-30).numpy()
