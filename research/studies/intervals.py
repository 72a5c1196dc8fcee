"""Intervals over seeds: t intervals on one task, and a stratified bootstrap across tasks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000

ByTask = Sequence[np.ndarray]
"""For each task, one score for each seed."""


class Interval(NamedTuple):
    """With a single seed there are no bounds, and both are NaN."""

    estimate: float
    low: float = math.nan
    high: float = math.nan

    def __neg__(self) -> "Interval":
        return Interval(0.0 - self.estimate, 0.0 - self.high, 0.0 - self.low)

    def __str__(self) -> str:
        bounds = "" if math.isnan(self.low) else f" [{number(self.low)}, {number(self.high)}]"
        return number(self.estimate) + bounds


def number(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.{4 if abs(value) >= 100 else 3}g}"


def _mean_and_variance(scores: np.ndarray) -> tuple[float, float]:
    """The variance is that of the mean. Equal scores give exactly themselves and zero, whatever sums round to."""
    if np.ptp(scores) == 0:
        return float(scores[0]), 0.0
    return float(scores.mean()), float(scores.var(ddof=1) / len(scores))


def _around(centre: float, variance: float, freedom: float, confidence: float) -> Interval:
    half = float(stats.t.ppf((1 + confidence) / 2, freedom)) * math.sqrt(variance)
    return Interval(centre, centre - half, centre + half)


def t_interval(scores: ArrayLike, confidence: float = 0.95) -> Interval:
    scores = np.asarray(scores, dtype=float)
    mean, variance = _mean_and_variance(scores)
    return _around(mean, variance, len(scores) - 1, confidence) if len(scores) > 1 else Interval(mean)


def welch_interval(a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Interval:
    """Of mean(a) − mean(b), without assuming equal variances."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    (mean_a, variance_a), (mean_b, variance_b) = _mean_and_variance(a), _mean_and_variance(b)
    if min(len(a), len(b)) < 2:
        return Interval(mean_a - mean_b)
    variance = variance_a + variance_b
    share = variance_a / variance if variance else 0.5
    freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
    return _around(mean_a - mean_b, variance, freedom, confidence)


def t_band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `[seeds, points]`, and the half width of its 95% t interval."""
    if len(curves) < 2:
        return curves[0], np.full(curves.shape[1], np.nan)
    return curves.mean(0), stats.t.ppf(0.975, len(curves) - 1) * curves.std(0, ddof=1) / math.sqrt(len(curves))


def _draws(scores: ByTask, generator: np.random.Generator) -> list[np.ndarray]:
    """For each task, `[RESAMPLES, seeds]`. Seeds are drawn again within a task; the tasks stay."""
    return [generator.choice(task, (RESAMPLES, len(task))) for task in scores]


def _percentiles(estimate: float, draws: np.ndarray, scores: ByTask, confidence: float) -> Interval:
    if min(map(len, scores)) < 2:
        return Interval(float(estimate))
    low, high = np.quantile(draws, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Interval(float(estimate), float(low), float(high))


def _iqm(scores: ByTask) -> np.ndarray:
    return stats.trim_mean(np.concatenate(scores, axis=-1), 0.25, axis=-1)


def iqm_interval(a: ByTask, b: ByTask = (), confidence: float = 0.95) -> Interval:
    """Of the interquartile mean of `a`, less that of `b` if it is given (Agarwal et al. 2021)."""
    generator = np.random.default_rng(0)
    estimate, draws = _iqm(a), _iqm(_draws(a, generator))
    if b:
        estimate, draws = estimate - _iqm(b), draws - _iqm(_draws(b, generator))
    return _percentiles(float(estimate), draws, [*a, *b], confidence)


def improvement_interval(a: ByTask, b: ByTask) -> Interval:
    """Of the chance that a run of `a` beats one of `b` on a random task. A tie counts half."""
    generator = np.random.default_rng(0)
    estimates, draws = [], []
    for ours, theirs in zip(a, b, strict=True):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        rows, columns = (generator.multinomial(n, [1 / n] * n, RESAMPLES) / n for n in wins.shape)
        estimates.append(wins.mean())
        draws.append((rows @ wins * columns).sum(1))
    return _percentiles(float(np.mean(estimates)), np.mean(draws, axis=0), [*a, *b], 0.95)


def profile(scores: ByTask, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs above each threshold, with every task weighing the same, and its 95% bounds."""
    generator = np.random.default_rng(0)
    share, draws = np.zeros(len(thresholds)), np.zeros((RESAMPLES, len(thresholds)))
    for task in scores:
        above, n = (task[:, None] > thresholds) / len(scores), len(task)
        share += above.mean(0)
        draws += generator.multinomial(n, [1 / n] * n, RESAMPLES) / n @ above
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return share, low, high
