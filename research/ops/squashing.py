"""Gaussians squashed by tanh (Haarnoja et al. 2018, appendix C)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from research.ops.distributions import HALF_LOG_TWO_PI, Gaussian

LOG_TWO = math.log(2)


def squash(values: Tensor, bounded: Tensor | None) -> Tensor:
    """tanh, on the dimensions that are `bounded` [A]. None means all."""
    return values.tanh() if bounded is None else torch.where(bounded, values.tanh(), values)


def unsquash(action: Tensor, bounded: Tensor | None, margin: float) -> Tensor:
    """The inverse, of an action first moved `margin` inside its bounds."""
    inside = action.clamp(margin - 1, 1 - margin).atanh()
    return inside if bounded is None else torch.where(bounded, inside, action)


class SquashedGaussian(NamedTuple):
    """a = tanh(u), u ~ N(mean, std), over [..., A]."""

    mean: Tensor
    log_std: Tensor
    bounded: Tensor | None = None

    @property
    def unsquashed(self) -> Gaussian:
        return Gaussian(self.mean, self.log_std)

    def sample(self, noise: Tensor) -> Tensor:
        """The action for standard normal `noise`, which may have more leading axes. Gradients pass through it."""
        return squash(self.mean + self.log_std.exp() * noise, self.bounded)

    def sample_with_log_prob(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """log π(a) = log N(u) − Σ log(1 − tanh²u)."""
        raw = torch.addcmul(self.mean, self.log_std.exp(), noise)
        # log(1 − tanh²u) = 2 log 2 − 2 log(eᵘ + e⁻ᵘ), which stays exact where tanh rounds to ±1.
        spread = torch.logaddexp(raw, -raw)
        if self.bounded is not None:
            spread = spread.where(self.bounded, LOG_TWO)
        surprise = self.log_std.sub(spread, alpha=2).addcmul(noise, noise, value=0.5).sum(-1)
        return squash(raw, self.bounded), -raw.shape[-1] * (HALF_LOG_TWO_PI + 2 * LOG_TWO) - surprise
