"""Reference LightningModules. Only configs, examples and tests name them."""

from lit_attrib.models.hub import HubClassifier
from lit_attrib.models.language import LanguageModel
from lit_attrib.models.mnist import CNN, MLP, LogisticRegression
from lit_attrib.models.resnet import ResNet9

__all__ = ["CNN", "MLP", "HubClassifier", "LanguageModel", "LogisticRegression", "ResNet9"]
