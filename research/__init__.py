"""Learning from trajectories on PyTorch Lightning. The names in `__all__` are the public Python interface."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `research --help` does not wait for torch.
_HOMES = {
    "Batch": "research.replay",
    "EnvConfig": "research.envs",
    "InputError": "research.errors",
    "Method": "research.methods",
    "Policy": "research.policy",
    "ReplayDataModule": "research.training.datamodule",
    "load_policy": "research.training.saved",
    "make_env": "research.training.saved",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'research' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
