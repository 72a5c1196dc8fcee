import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing is most of a small report's time."""
    monkeypatch.setattr("research.studies.figures.Figures.all", lambda self: [])
