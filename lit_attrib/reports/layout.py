"""Which scalars TensorBoard's Custom Scalars tab draws together."""

from collections.abc import Collection

_PASS = r"^(val|test)_([\w-]+_)?"
_LOADER = r"(/dataloader_idx_\d+)?$"

# By subject, a category's title and its charts. A chart has a line for each tag that its pattern matches.
_LINES = {
    "loss": ("Training", {"Loss": r"^(train|val|test)[/_]loss(_epoch)?$"}),
    "classification": (
        "Classification",
        {
            "Accuracy and F1": f"{_PASS}classification/(accuracy|f1){_LOADER}",
            "Precision and recall": f"{_PASS}classification/(precision|recall){_LOADER}",
        },
    ),
    "calibration": (
        "Calibration",
        {
            "ECE, its noise floor, and after scaling": f"{_PASS}calibration/ece(_floor|_after_temperature)?{_LOADER}",
            "NLL, and after scaling": f"{_PASS}calibration/nll(_after_temperature)?{_LOADER}",
            "Confidence minus accuracy": f"{_PASS}calibration/overconfidence{_LOADER}",
        },
    ),
    "behavior": ("Behaviour", {"Failure rate of each test": f"{_PASS}behavior_tests/"}),
}
_RETRAINING = {
    "Subset fits: median loss and range": ["Margin", ["retrain/loss", "retrain/loss_min", "retrain/loss_max"]]
}


def layout(subjects: Collection[str]) -> dict[str, dict[str, list]]:
    """The argument of `add_custom_scalars`. Only `subjects` are in it, so that no chart is empty."""
    categories: dict[str, dict[str, list]] = {
        title: {name: ["Multiline", [pattern]] for name, pattern in charts.items()}
        for subject, (title, charts) in _LINES.items()
        if subject in subjects
    }
    return categories | ({"Retraining": _RETRAINING} if "retrain" in subjects else {})
