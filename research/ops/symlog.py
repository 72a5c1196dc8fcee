"""DreamerV3's tools for values of any size (Hafner et al. 2023)."""

from typing import NamedTuple

import torch
from torch import Tensor


def symlog(values: Tensor) -> Tensor:
    """sign(x) ln(1 + |x|)."""
    return values.sign() * values.abs().log1p()


def symexp(values: Tensor) -> Tensor:
    """sign(x) (e^|x| − 1), the inverse of `symlog`."""
    return values.sign() * values.abs().expm1()


def symexp_bins(count: int = 255, reach: float = 20.0) -> Tensor:
    """An odd number of bins, evenly spaced in symlog, and mirrored exactly about zero."""
    upper = symexp(torch.linspace(0, reach, count // 2 + 1, dtype=torch.float64)).float()
    return torch.cat([-upper[1:].flip(0), upper])


class TwoHot(NamedTuple):
    """A number, predicted as a distribution over bins."""

    logits: Tensor  # [..., bins]
    bins: Tensor

    def mean(self) -> Tensor:
        """Mirrored bins are subtracted first. Otherwise rounding in the outer ones would swamp a small value."""
        probabilities, middle = self.logits.softmax(-1), len(self.bins) // 2
        excess = probabilities[..., middle + 1 :] - probabilities[..., :middle].flip(-1)
        return (excess * self.bins[middle + 1 :]).sum(-1)

    def loss(self, targets: Tensor) -> Tensor:
        """The cross-entropy against each of `targets` [..., K], whose weight lies on the two bins around it."""
        targets = targets.clamp(self.bins[0], self.bins[-1])
        above = torch.searchsorted(self.bins, targets.contiguous(), right=True).clamp(1, len(self.bins) - 1)
        share = (targets - self.bins[above - 1]) / (self.bins[above] - self.bins[above - 1])
        lower, upper = self.logits.log_softmax(-1).gather(-1, torch.cat([above - 1, above], -1)).chunk(2, -1)
        return -lower.lerp(upper, share)


class PointEstimate(NamedTuple):
    """A number, predicted directly and trained by the Huber loss: the ablation of `TwoHot`."""

    value: Tensor  # [..., 1]

    def mean(self) -> Tensor:
        return self.value.squeeze(-1)

    def loss(self, targets: Tensor) -> Tensor:
        return torch.nn.functional.huber_loss(self.value.expand_as(targets), targets, reduction="none")
