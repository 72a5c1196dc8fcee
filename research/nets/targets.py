"""Target networks."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def frozen(*networks: nn.Module) -> Iterator[None]:
    """What is computed inside passes gradients to its inputs, but none to these networks' weights."""
    trained = [each for network in networks for each in network.parameters() if each.requires_grad]
    for each in trained:
        each.requires_grad = False
    try:
        yield
    finally:
        for each in trained:
            each.requires_grad = True


@torch.no_grad()
def copy_weights(source: nn.Module, target: nn.Module) -> None:
    for new, old in zip(
        [*source.parameters(), *source.buffers()], [*target.parameters(), *target.buffers()], strict=True
    ):
        old.copy_(new)


@torch.no_grad()
def average_weights(source: nn.Module, target: nn.Module, rate: float) -> None:
    """Polyak averaging: target ← (1 − rate) · target + rate · source. Buffers are copied."""
    if parameters := list[torch.Tensor](target.parameters()):
        torch._foreach_lerp_(parameters, list(source.parameters()), rate)
    for new, old in zip(source.buffers(), target.buffers(), strict=True):
        old.copy_(new)
