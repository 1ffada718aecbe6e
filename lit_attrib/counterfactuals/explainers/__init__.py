"""The explainers, and the base class for one of your own."""

from lit_attrib.counterfactuals.explainers.base import ExplainerBase
from lit_attrib.counterfactuals.explainers.dice import Dice
from lit_attrib.counterfactuals.explainers.dive import Dive, Xgem
from lit_attrib.counterfactuals.explainers.growing_spheres import GrowingSpheres
from lit_attrib.counterfactuals.explainers.latent_cf import LCF
from lit_attrib.counterfactuals.explainers.references import InformedSearch, Noise
from lit_attrib.counterfactuals.explainers.stylex import Stylex

__all__ = ["LCF", "Dice", "Dive", "ExplainerBase", "GrowingSpheres", "InformedSearch", "Noise", "Stylex", "Xgem"]
