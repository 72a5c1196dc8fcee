import os
import sys

import pytest
import torch

from research import generators

torch.set_num_threads(1)
os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test is seeded, and works in an empty folder."""
    generators.seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
