"""The optimiser of the DQN papers."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class CentredRMSProp(torch.optim.Optimizer):
    """θ ← θ − lr · g / √(E[g²] − E[g]² + ε). PyTorch's RMSprop adds ε outside the root, which changes its scale."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, eps: float, decay: float = 0.95) -> None:
        super().__init__(parameters, {"lr": lr, "eps": eps, "decay": decay})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (gradient := parameter.grad) is None:
                        continue
                    state = self.state[parameter]
                    if not state:
                        state.update(mean=torch.zeros_like(parameter), square=torch.zeros_like(parameter))
                    mean = state["mean"].lerp_(gradient, 1 - group["decay"])
                    square = state["square"].lerp_(gradient.square(), 1 - group["decay"])
                    variance = square.addcmul(mean, mean, value=-1).clamp_(min=0)
                    parameter.sub_(variance.add_(group["eps"]).rsqrt_().mul_(gradient).mul_(group["lr"]))
        return loss
