"""The commands themselves: how soon they answer, how much of a study is training, and whether --dry-run is right."""

import csv
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import row

JOBS = 2
STUDY = ["ablate", "ppo/cartpole", "--vary", "model.clip=0.1,0.2", "--jobs", str(JOBS), "--trainer.accelerator", "cpu"]
SECONDS_IN = {"s": 1, "min": 60}


def timed(*arguments):
    """The seconds that a new `research` process takes from start to end, and what it printed."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "research", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"research {arguments[0]} ended with exit code {done.returncode}: {done.stderr}")
    return time.perf_counter() - started, done.stdout


def study_rows(seeds, steps):
    with tempfile.TemporaryDirectory() as scratch:
        command = [*STUDY, "--seeds", str(seeds), "--steps", str(steps), "--out", f"{scratch}/study"]
        amount, unit = re.search(r"and ([\d.]+) (\w+) on this machine", timed(*command, "--dry-run")[1]).groups()
        seconds, _ = timed(*command)
        with Path(scratch, "study/scores.csv").open(newline="", encoding="utf-8") as file:
            trained = [float(each["train_seconds"]) for each in csv.DictReader(file)]
    details = f"{len(trained)} runs of {sum(trained) / len(trained):.1f} s, in a command of {seconds:.0f} s"
    yield row(
        "A study of short runs: training", [100 * sum(trained) / JOBS / seconds], "% of two cores", 90, None, details
    )
    estimate = float(amount) * SECONDS_IN[unit]
    factor, details = max(estimate / seconds, seconds / estimate), f"{estimate:.0f} s estimated, {seconds:.0f} s taken"
    yield row("That study's --dry-run: error", [factor], "as a factor", at_most=2, details=details)


def rows(tier, smoke):
    if tier != "cpu":
        return
    for command in ("--help", "list"):
        yield row(f"research {command}", [timed(command)[0] for _ in range(1 if smoke else 5)], "s", at_most=0.5)
    yield from study_rows(*((1, 512) if smoke else (8, 100_000)))
