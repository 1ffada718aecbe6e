import pytest

from lit_attrib import counterfactuals as bex
from lit_attrib.counterfactuals import data
from lit_attrib.counterfactuals.classifier import FrozenClassifier, trained_classifier

BIASED = {"n_corr": 6, "corr_level": 0.95}


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory, worker_id):
    """One for all of xdist's workers, so that the later ones need not train."""
    own = tmp_path_factory.getbasetemp()
    return (own if worker_id == "master" else own.parent) / "classifiers"


@pytest.fixture(scope="session")
def glyphs():
    return bex.GlyphData(**BIASED)


@pytest.fixture(scope="session")
def trained(glyphs, cache_folder):
    """The only classifier that the tests train at full size."""
    return trained_classifier(glyphs, cache_folder)


@pytest.fixture(autouse=True)
def cpu_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture
def shrink(monkeypatch):
    def shrink(train_size=256):
        monkeypatch.setattr(data, "TRAIN_SIZE", train_size)
        monkeypatch.setattr(data, "VAL_SIZE", 400)

    return shrink


@pytest.fixture
def small(trained, shrink):
    """Makes benchmarks of that classifier, on little data."""
    shrink()
    defaults = {"n_samples": 2, "logger": None, "classifier": FrozenClassifier(trained), **BIASED}
    return lambda **options: bex.Benchmark(**defaults | options)
