"""Target networks."""

import copy
from typing import TypeVar

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd

Network = TypeVar("Network", bound=nn.Module)


def frozen_copy(network: Network) -> Network:
    """A copy that takes no gradient, drops nothing out and keeps its running statistics."""
    target = copy.deepcopy(network).requires_grad_(False)
    for module in target.modules():
        if isinstance(module, _NormBase | _DropoutNd):
            module.eval()
    return target


@torch.no_grad()
def copy_weights(source: nn.Module, target: nn.Module) -> None:
    for new, old in zip(
        [*source.parameters(), *source.buffers()], [*target.parameters(), *target.buffers()], strict=True
    ):
        old.copy_(new)
