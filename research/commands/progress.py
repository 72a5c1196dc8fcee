"""One run's progress: a bar on a terminal, and an occasional line in a log file."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

LINE_SECONDS = 30


@contextmanager
def run_progress() -> Iterator[Callable[[int, int, float | None], None]]:
    console = Console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
    task, printed_at = bar.add_task("", total=None), time.monotonic()

    def show(steps: int, budget: int, recent_return: float | None) -> None:
        nonlocal printed_at
        text = f"{steps:,} of {budget:,} steps" + ("" if recent_return is None else f", return {recent_return:.4g}")
        bar.start()
        bar.update(task, completed=steps, total=budget, description=text, refresh=True)
        if not console.is_terminal and time.monotonic() - printed_at > LINE_SECONDS:
            printed_at = time.monotonic()
            print(text, file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if console.is_terminal:
            bar.stop()
