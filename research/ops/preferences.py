"""Losses on preference pairs, and GRPO's advantages."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def bradley_terry_loss(margin: Tensor) -> Tensor:
    """−log σ(m), where m is the chosen answer's reward less the rejected one's."""
    return -logsigmoid(margin)


def conservative_loss(margin: Tensor, flip_rate: float) -> Tensor:
    """−(1 − ε) log σ(m) − ε log σ(−m), which is least at m = ln((1 − ε) / ε) (Mitchell 2023)."""
    return (1 - flip_rate) * bradley_terry_loss(margin) + flip_rate * bradley_terry_loss(-margin)


def robust_loss(margin: Tensor, flip_rate: float) -> Tensor:
    """Its mean over labels flipped at the rate ε is the clean labels' loss (Chowdhury et al. 2024)."""
    noisy = (1 - flip_rate) * bradley_terry_loss(margin) - flip_rate * bradley_terry_loss(-margin)
    return noisy / (1 - 2 * flip_rate)


def ipo_loss(log_ratio_gap: Tensor, beta: float) -> Tensor:
    """(h − 1 / 2β)² (Azar et al. 2023)."""
    return (log_ratio_gap - 1 / (2 * beta)).square()


def preference_accuracy(margin: Tensor) -> Tensor:
    """1 where the chosen answer leads, 0 where it trails, and ½ for a tie."""
    return (margin.sign() + 1) / 2


def group_advantages(reward: Tensor, standardise: bool) -> Tensor:
    """Each reward [groups, G] less its group's mean, and if asked, over its deviation. Equal rewards give exactly 0."""
    advantage = reward - reward.mean(1, keepdim=True)
    if standardise:
        advantage = advantage / (reward.std(1, keepdim=True) + 1e-4)
    return torch.where((reward == reward[:, :1]).all(1, keepdim=True), 0, advantage)


def steered_kl_weight(weight: Tensor, kl: Tensor, target: float, horizon_share: float) -> Tensor:
    """β (1 + clip(KL / target − 1, ±0.2) · n / horizon), after n episodes (Ziegler et al. 2019)."""
    return weight * (1 + (kl / target - 1).clamp(-0.2, 0.2) * horizon_share)
