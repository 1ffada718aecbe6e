import gc

import hypothesis
import numpy as np
import pytest
import torch
from tensorboard.summary.writer import event_file_writer

from lit_attrib.reports.writer import ReportWriter
from lit_attrib.retrain.devices import Devices

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
# Event files of one second are read in the order of their names, in which this counter's 10 would come before its 9.
event_file_writer._global_uid = event_file_writer.AtomicCounter(10**6)


@pytest.fixture(autouse=True)
def own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)  # an earlier test's seed_everything would reseed each Trainer
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture
def no_pictures(monkeypatch):
    """Rendering takes a second a pass, and the tests of numbers do not look at it."""
    monkeypatch.setattr(ReportWriter, "figure", lambda *args: None)


@pytest.fixture
def one_core(monkeypatch):
    """Keeps `devices="auto"` in this process: a worker takes longer to start than a small bank to train."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


def pytest_collection_finish():
    gc.freeze()  # the imports' million objects, which each full collection would walk again


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not Devices().gpus():
        pytest.skip("needs a GPU")
