import pytest


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing is most of a small report's time."""
    monkeypatch.setattr("research.studies.figures.Figures.all", lambda self: [])
