"""From features to action values."""

import torch
from torch import Tensor, nn


def _stream(features: int, hidden: int, outputs: int, bias: bool = True) -> nn.Module:
    if not hidden:
        return nn.Linear(features, outputs, bias)
    return nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, outputs, bias))


class QHead(nn.Module):
    """One value for each action. With `dueling`, Q = V + A − mean(A) (Wang et al. 2016).

    Args:
        hidden: The width of a hidden layer in each stream, or 0 for none.
        shared_bias: One output bias for all actions, as in tuned Double DQN.
    """

    def __init__(self, features: int, actions: int, hidden: int, dueling: bool, shared_bias: bool = False) -> None:
        super().__init__()
        self.actions = _stream(features, hidden, actions, bias=not shared_bias)
        self.value = _stream(features, hidden, 1) if dueling else None
        self.bias = nn.Parameter(torch.zeros(1)) if shared_bias else None

    def forward(self, features: Tensor) -> Tensor:
        q = self.actions(features).float()  # value differences are too small for half precision
        if self.value is not None:
            q = self.value(features) + q - q.mean(-1, keepdim=True)
        return q if self.bias is None else q + self.bias
