"""Policy gradients from episodes that another policy, μ, played. Each is the gradient of −c · A · log π(τ)."""

import math

import numpy as np
import torch
from torch import Tensor

ESTIMATORS = ("uncorrected", "importance", "truncated", "topr", "clone")
CORRECTED = ("importance", "truncated", "topr")
"""These need log μ."""
MAX_LOG_WEIGHT = 30.0  # only keeps the gradient's square finite


def coefficients(estimator: str, log_weight: Tensor, advantage: Tensor, success: Tensor, max_weight: float) -> Tensor:
    """c · A, where `log_weight` is log w = log π(τ) − log μ(τ). No gradient passes through it.

    uncorrected: c = 1. importance: w. truncated: min(w, `max_weight`). topr: 1 where A ≥ 0, and else min(w, 1)
    (Le Roux et al. 2025). clone: c · A is 1 on successes, and else 0.
    """
    if estimator == "clone":
        return success.to(advantage.dtype)
    if estimator == "uncorrected":
        return advantage
    cap = {"importance": MAX_LOG_WEIGHT, "truncated": math.log(max_weight), "topr": 0.0}[estimator]
    weight = log_weight.detach().clamp(max=cap).exp()
    return advantage * (torch.where(advantage >= 0, 1, weight) if estimator == "topr" else weight)


def effective_sample_size(log_weight: Tensor) -> Tensor:
    """(Σw)² / Σw², in log space."""
    return (2 * log_weight.logsumexp(0) - (2 * log_weight).logsumexp(0)).exp()


def advantages(outcomes: np.ndarray, tasks: list[str], baseline: str | float) -> np.ndarray:
    """R − b, where b is a number, the `mean` of all outcomes, or that of the episode's `task`.

    A task with one episode takes the mean of all, since its own would leave nothing to learn from.
    """
    if baseline != "task":
        return outcomes - (outcomes.mean() if baseline == "mean" else baseline)
    numbers: dict[str, int] = {}
    task = np.array([numbers.setdefault(name, len(numbers)) for name in tasks])
    counts = np.bincount(task)
    return outcomes - np.where(counts > 1, np.bincount(task, outcomes) / counts, outcomes.mean())[task]
