"""From a name or a class to an explainer."""

import inspect
from collections.abc import Mapping
from typing import Any

from lit_attrib.counterfactuals import explainers
from lit_attrib.counterfactuals.explainers.base import ExplainerBase
from lit_attrib.exceptions import InputError

EXPLAINERS: dict[str, type[ExplainerBase]] = {
    "dive": explainers.Dive,
    "xgem": explainers.Xgem,
    "lcf": explainers.LCF,
    "dice": explainers.Dice,
    "stylex": explainers.Stylex,
    "gs": explainers.GrowingSpheres,
    "IS": explainers.InformedSearch,
    "random": explainers.Noise,
}


def make_explainer(explainer: Any, options: Mapping[str, Any]) -> tuple[str, ExplainerBase]:
    """Its name in the results, and an instance."""
    name, kind = _resolve(explainer)
    if inspect.isabstract(kind):
        raise InputError(f"The explainer {name} has no {', '.join(sorted(kind.__abstractmethods__))}. Write one.")
    signature = inspect.signature(kind)
    try:
        signature.bind(**options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise InputError(f"The explainer {name} cannot be made: {error}. Its options are: {known}.") from None
    return name, kind(**options)


def _resolve(explainer: Any) -> tuple[str, type[ExplainerBase]]:
    if isinstance(explainer, type) and issubclass(explainer, ExplainerBase):
        return explainer.__name__, explainer
    for name, kind in EXPLAINERS.items():
        if isinstance(explainer, str) and explainer.lower() == name.lower():
            return explainer, kind
    raise InputError(
        f"There is no explainer {explainer!r}. There are: {', '.join(EXPLAINERS)}. "
        "For one of your own, pass a subclass of ExplainerBase (the class, not an instance)."
    )
