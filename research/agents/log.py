"""The trajectory log: one episode on each line. docs/agents.md gives the format; `research.datasets.text` reads it."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from research.files import atomic_write

LOG_FORMAT = 1


def log_line(episode: Mapping[str, Any]) -> bytes:
    """`episode` has `task_id`, `messages` and `reward`, and perhaps `sampling` and `graph`."""
    return json.dumps({"format": LOG_FORMAT, **episode}, allow_nan=False).encode() + b"\n"


def write_log(path: Path, episodes: Iterable[Mapping[str, Any]]) -> None:
    with atomic_write(path) as file:
        file.writelines(map(log_line, episodes))
