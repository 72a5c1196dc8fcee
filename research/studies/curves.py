"""Learning curves: thinning and smoothing one run's, and the band around the mean of several."""

import math
from dataclasses import dataclass, replace

import numpy as np

from research.studies.intervals import t_band
from research.studies.runs import Run

CURVE_POINTS = 100
BANDS = {"ci": "95% interval of the mean", "se": "± 1 standard error", "sd": "± 1 standard deviation"}


@dataclass
class Curve:
    run: Run
    metric: str
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    def smoothed(self, window_steps: float) -> "Curve":
        """Each point becomes the mean of those in the window that ends at it."""
        if not window_steps:
            return self
        starts = self.steps.searchsorted(self.steps - window_steps, side="right")
        return replace(self, values=np.array([self.values[start : end + 1].mean() for end, start in enumerate(starts)]))


def thin(steps: np.ndarray, values: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean in each of `points` equal stretches, placed at the stretch's last step.

    A shorter curve keeps its steps. Values on one step, as of episodes that end together, still become their mean.
    """
    is_short = len(steps) <= points or steps[-1] <= 0
    stretches = steps if is_short else np.ceil(steps / steps[-1] * points).clip(1)
    _, starts, counts = np.unique(stretches, return_index=True, return_counts=True)
    return steps[starts + counts - 1], np.add.reduceat(values, starts) / counts


def averaged(curves: list[Curve], axis: str) -> list[Curve]:
    """Those that go into the mean. Unfinished runs count only while no run is complete."""
    curves = [curve for curve in curves if curve.run.complete] or curves
    return [curve for curve in curves if np.isfinite(getattr(curve, axis)).all()]


def mean_and_band(curves: list[Curve], axis: str, band: str = "ci") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions, the mean over seeds, and the band's half width. A run that has ended holds its last value, so that the
    mean never drifts towards the runs that lasted.
    """
    known = [(getattr(curve, axis), curve.values) for curve in curves]
    # The runs' own positions serve if they are few, since interpolating between them would narrow the band.
    grid = np.unique(np.concatenate([x for x, _ in known]))
    grid = grid[grid >= max(x[0] for x, _ in known)]
    if len(grid) > CURVE_POINTS:
        grid = np.linspace(grid[0], grid[-1], CURVE_POINTS)
    values = np.array([np.interp(grid, x, values) for x, values in known])  # [seeds, points]
    mean, half = t_band(values)
    if band != "ci" and len(values) > 1:
        half = values.std(0, ddof=1) / (math.sqrt(len(values)) if band == "se" else 1)
    return grid, mean, half
