"""Adam's fused kernel without the Python around it, which on a small network costs more than the kernel."""

from collections.abc import Callable
from typing import Any

import torch


def lean_step(optimizer: torch.optim.Optimizer) -> Callable[[], Any]:
    """Does exactly what `optimizer.step` does. For anything but plain fused Adam on a CPU, it is that."""
    groups, state = optimizer.param_groups, optimizer.state
    plain = type(optimizer) is torch.optim.Adam and all(
        group["fused"] and not (group["amsgrad"] or group["weight_decay"] or group["maximize"]) for group in groups
    )
    kinds = {(parameter.device.type, parameter.dtype) for group in groups for parameter in group["params"]}
    hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    if not plain or hooked or kinds != {("cpu", torch.float32)}:
        return optimizer.step

    @torch.no_grad()
    def step() -> None:
        moved = [[parameter for parameter in group["params"] if parameter.grad is not None] for group in groups]
        states = [[state.get(parameter) for parameter in parameters] for parameters in moved]
        if not all(map(all, states)):  # a parameter's first step creates its state
            optimizer.step()
            return
        for group, parameters, own in zip(groups, moved, states, strict=True):
            if parameters:
                steps, means, squares = ([each[name] for each in own] for name in ("step", "exp_avg", "exp_avg_sq"))  # type: ignore[index]
                torch._foreach_add_(steps, 1)
                torch._fused_adam_(
                    *(parameters, [parameter.grad for parameter in parameters], means, squares, [], steps),
                    lr=group["lr"],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    eps=group["eps"],
                    weight_decay=0.0,
                    amsgrad=False,
                    maximize=False,
                )

    return step
