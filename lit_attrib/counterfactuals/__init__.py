"""A benchmark for counterfactual explainers, with the API of Bex: `from lit_attrib import counterfactuals as bex`."""

from lit_attrib.counterfactuals import explainers, loggers
from lit_attrib.counterfactuals.benchmark import Benchmark
from lit_attrib.counterfactuals.data import GlyphData

__all__ = ["Benchmark", "GlyphData", "explainers", "loggers"]
