"""Refusing an explainer's bad options in its constructor."""

from typing import Any

from lit_attrib.counterfactuals.latents import DIMENSIONS
from lit_attrib.exceptions import InputError
from lit_attrib.options import whole_number


def explanations(count: Any, *, shared_by: str | None = None) -> int:
    """`shared_by` names a method that deals the latent's dimensions out among the explanations."""
    if whole_number("num_explanations", count, least=1) > DIMENSIONS and shared_by:
        raise InputError(
            f"{shared_by} shares {DIMENSIONS} dimensions among its explanations, so num_explanations must be at most "
            f"{DIMENSIONS}, not {count}."
        )
    return int(count)
