"""A study's progress: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

FIRST_LINE_SECONDS, MAX_LINE_SECONDS = 5, 300


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.{1 if seconds < 10 * size else 0}f} {unit}"
    return f"{seconds:.0f} s"


class StudyProgress:
    def __init__(self, total: int) -> None:
        self.total, self.console = total, Console(stderr=True)
        columns = (BarColumn(bar_width=24), TextColumn("{task.description}"))
        self.bar = Progress(*columns, console=self.console, transient=True, auto_refresh=False)
        self.task = self.bar.add_task("", total=total)
        self.started = time.monotonic()
        self.next_line = self.started + FIRST_LINE_SECONDS

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.bar.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def show(self, ended: int, shares: list[float], seconds_left: float | None, stopping: bool) -> None:
        left = "" if seconds_left is None else f", about {duration(seconds_left)} left"
        text = f"{ended} of {self.total} runs done, {len(shares)} running{left}"
        if stopping:
            text = f"Saving {len(shares)} running job(s)"
        if self.console.is_terminal:
            self.bar.update(self.task, completed=ended + sum(shares), description=text, refresh=True)
        elif (now := time.monotonic()) > self.next_line:  # ever more rarely, so that a long study's log stays short
            self.next_line = now + min(15 + (now - self.started) / 10, MAX_LINE_SECONDS)
            print(text, file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        self.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
