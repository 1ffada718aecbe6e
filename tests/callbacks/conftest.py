import pytest

from lit_attrib.reports.board import Board


@pytest.fixture
def no_pictures(monkeypatch):
    """Rendering takes a second a pass, and the tests of numbers do not look at it."""
    monkeypatch.setattr(Board, "figure", lambda *args: None)
