"""Advantages and value targets. Index t describes the step from observation t to observation t + 1.

`reward`, `discount` and `valid` are [T, B], and `value` is [T + 1, B]. `discount` is 0 on termination. A trace that
meets an invalid step, or the end, bootstraps there. An invalid step's advantage is 0.
"""

import torch
from torch import Tensor


def discounted_sums(terms: Tensor, decay: Tensor) -> Tensor:
    """y_t = x_t + c_t y_{t+1}, in log₂ T passes that each double the span summed."""
    sums, decay, span = terms.clone(), decay.clone(), 1
    while span < len(sums):
        sums[:-span] += decay[:-span] * sums[span:]
        decay[:-span] = decay[:-span] * decay[span:]
        span *= 2
    return sums


def gae(reward: Tensor, discount: Tensor, value: Tensor, valid: Tensor, trace_decay: float) -> tuple[Tensor, Tensor]:
    """A_t = δ_t + γ_t λ A_{t+1}, and the value target A_t + V_t (Schulman et al. 2016)."""
    delta = (reward + discount * value[1:] - value[:-1]) * valid
    advantage = discounted_sums(delta, discount * trace_decay * valid)
    return advantage, advantage + value[:-1]


def vtrace(
    reward: Tensor,
    discount: Tensor,
    value: Tensor,
    valid: Tensor,
    trace_decay: float,
    ratio: Tensor,
    max_weight: float = 1.0,
    max_trace_weight: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The advantage ρ_t (r_t + γ_t v_{t+1} − V_t), and the value target v_t (Espeholt et al. 2018).

    v_t = V_t + ρ_t δ_t + γ_t c_t (v_{t+1} − V_{t+1}), where ρ = min(ρ̄, π/μ), c = λ min(c̄, π/μ), and `ratio` is π/μ.
    """
    weight, trace = ratio.clamp(max=max_weight) * valid, trace_decay * ratio.clamp(max=max_trace_weight) * valid
    target = value[:-1] + discounted_sums(weight * (reward + discount * value[1:] - value[:-1]), discount * trace)
    return weight * (reward + discount * torch.cat([target[1:], value[-1:]]) - value[:-1]), target
