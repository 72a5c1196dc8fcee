"""Bootstrapped returns. Index t describes the step from observation t to observation t + 1."""

import torch
from torch import Tensor


def n_step_returns(reward: Tensor, discount: Tensor, next_value: Tensor, valid: Tensor, n: int) -> Tensor:
    """G_t = r_t + γ_t r_{t+1} + … + (γ_t … γ_{t+n−1}) V(s_{t+n}), all [T, B].

    `discount` is 0 on termination. A return that meets an invalid step, or the end, bootstraps there.
    """
    returns = torch.addcmul(reward, discount, next_value)
    for _ in range(n - 1):
        following = torch.cat([returns[1:].where(valid[1:], next_value[:-1]), next_value[-1:]])
        returns = torch.addcmul(reward, discount, following)
    return returns


def lambda_returns(reward: Tensor, discount: Tensor, next_value: Tensor, trace_decay: Tensor | float) -> Tensor:
    """R_t = r_t + γ_t ((1 − λ_t) V(s_{t+1}) + λ_t R_{t+1}), all [T, ...]. The last step bootstraps. Differentiable."""
    terms, decays = reward + discount * (1 - trace_decay) * next_value, discount * trace_decay
    returns = [next_value[-1]]
    for term, decay in zip(terms.unbind()[::-1], decays.unbind()[::-1], strict=True):
        returns.append(torch.addcmul(term, decay, returns[-1]))
    return torch.stack(returns[:0:-1])
