"""PPO's objectives (Schulman et al. 2017), step by step. `ratio` is π(a|s) / π_old(a|s)."""

import torch
from torch import Tensor


def clipped_objective(ratio: Tensor, advantage: Tensor, clip: Tensor | float) -> Tensor:
    """min(ρA, clip(ρ, 1 − ε, 1 + ε) A), to maximise."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)  # type: ignore[arg-type]


def penalised_objective(ratio: Tensor, advantage: Tensor, kl: Tensor, weight: Tensor | float) -> Tensor:
    """ρA − β KL(π_old ‖ π), to maximise."""
    return ratio * advantage - weight * kl


def adapted_kl_weight(weight: Tensor, kl: Tensor, target: float) -> Tensor:
    """β, halved if the KL fell short of target / 1.5 and doubled if it passed 1.5 × target."""
    adapted = torch.where(kl < target / 1.5, weight / 2, torch.where(kl > target * 1.5, weight * 2, weight))
    return adapted.clamp(2.0**-20, 2.0**20)  # it could never return from 0 or infinity


def adapted_learning_rate(rate: float, kl: float, target: float) -> float:
    """Divided by 1.5 if the KL passed 2 × target, and multiplied if it fell short of half (Rudin et al. 2021)."""
    if kl > 2 * target:
        return max(rate / 1.5, min(rate, 1e-5))
    return min(rate * 1.5, max(rate, 1e-2)) if kl < target / 2 else rate


def value_error(value: Tensor, target: Tensor, old_value: Tensor, clip: Tensor | float | None) -> Tensor:
    """(V − R)², or with `clip` the larger of that and (V_old + clip(V − V_old, ±ε) − R)²."""
    error = torch.nn.functional.mse_loss(value, target, reduction="none")
    if clip is None:
        return error
    clipped = value.clamp(old_value - clip, old_value + clip)
    return torch.maximum(error, torch.nn.functional.mse_loss(clipped, target, reduction="none"))


def estimated_kl(log_ratio: Tensor) -> Tensor:
    """ρ − 1 − ln ρ, whose mean over π_old's actions is KL(π_old ‖ π)."""
    return log_ratio.expm1() - log_ratio
