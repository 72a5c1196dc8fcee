"""Taking measurements in fresh processes, and turning them into rows of the table."""

import importlib
import math
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

REPEATS = 3
COLUMNS = ("work", "measured", "low", "high", "unit", "target", "verdict", "details")


def call(name, *arguments):
    """Run `module.function`, of a file in this folder, in a fresh process."""
    from research.imports import make_importable
    from research.sources import processes

    make_importable(Path(__file__).parent)
    module, function = name.split(".")
    with ProcessPoolExecutor(1, processes.context()) as pool:
        return pool.submit(getattr(importlib.import_module(module), function), *arguments).result()


def peak_resident_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def row(work, values, unit, at_least=None, at_most=None, details=""):
    """The median of the repeats, with their range. With no values, a row that was not measured."""
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}" if at_most else ""
    if not values:
        return {"work": work, "unit": unit, "target": target, "verdict": "not measured", "details": "needs a GPU"}
    met = (at_least or 0) <= median(values) <= (at_most or math.inf)
    figures = (f"{each:.4g}" for each in (median(values), min(values), max(values)))
    verdict = ("met" if met else "missed") if target else ""
    return dict(zip(COLUMNS, (work, *figures, unit, target, verdict, details), strict=True))


def race(work, ours, theirs, other, size, target, repeats=REPEATS, unit="steps/s"):
    """Two functions for `call`, which take `size` and return a speed, in turns. `other` names the second's side."""
    pairs = [(call(ours, size), call(theirs, size)) for _ in range(repeats)]
    us, them = (
        f"{median(each):,.0f}" if median(each) >= 100 else f"{median(each):.3g}" for each in zip(*pairs, strict=True)
    )
    return row(work, [us / them for us, them in pairs], f"× {other}", target, details=f"{us} against {them} {unit}")
