"""Graphs use private parts of torch, so they run on only one of its minor releases."""

import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from torch.torch_version import TorchVersion

from research.checks import machine
from research.checks.subject import Missing
from research.engine import shortcuts
from support import summary, train


def admitted(version):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    requirements = {each.name: each for each in map(Requirement, project["dependencies"])}
    return version in requirements["torch"].specifier


def test_pip_chooses_a_torch_that_has_graphs():
    major, minor = map(int, shortcuts.TORCH_WITH_GRAPHS.split("."))
    assert admitted(f"{major}.{minor}.9")
    assert not admitted(f"{major}.{minor + 1}.0")


@pytest.mark.parametrize(
    ("version", "has_graphs"),
    [("2.12.1", False), ("2.13.0+cpu", True), ("2.13.1+cu130", True), ("2.14.1+cu130", False), ("3.13.0", False)],
)
def test_only_that_minor_release_has_graphs(version, has_graphs, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert shortcuts.torch_has_graphs() == has_graphs


def test_a_run_and_the_doctor_say_why_a_later_torch_has_no_graphs(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.14.1"))
    train("dqn", tmp_path / "run")
    assert summary(tmp_path / "run")["shortcuts"]["update"] == "off: it needs torch 2.13"
    with pytest.raises(Missing, match=r"Graphs need torch 2\.13"):
        machine.versions()
