"""Drawing in proportion to weights, in logarithmic time."""

import torch
from torch import Tensor

from research.replay.ring import Storage

FAN_OUT = 32  # each level costs a few tensor operations, so the tree is wide and shallow


class SumTree:
    """Sums are recomputed from their children on every write, so rounding errors never pile up."""

    def __init__(self, size: int, storage: Storage) -> None:
        self.levels: list[Tensor] = []  # leaves first; each is [nodes / FAN_OUT, FAN_OUT]
        while not self.levels or size > 1:
            size = -(-size // FAN_OUT)
            self.levels.append(storage.zeros((size, FAN_OUT), torch.float64))
        self.leaves = self.levels[0].view(-1)

    @property
    def total(self) -> Tensor:
        return self.levels[-1].sum()

    def set(self, index: Tensor, weights: Tensor) -> None:
        self.leaves[index] = weights
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            index = index // FAN_OUT
            parents.view(-1)[index] = children.index_select(0, index).sum(1)

    def rebuild(self) -> None:
        """Recompute every sum, after `leaves` was written directly."""
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            parents.view(-1)[: len(children)] = children.sum(1)

    def find(self, mass: Tensor) -> Tensor:
        """The leaves at which the running sum passes `mass` [B]. A leaf of weight 0 is never found."""
        index, mass = torch.zeros_like(mass, dtype=torch.int64), mass[:, None]
        for level in reversed(self.levels):
            children = level.index_select(0, index)  # [B, FAN_OUT]
            running = children.cumsum(1)
            # Rounding may leave the mass just outside this node.
            mass = torch.minimum(mass.clamp(min=0), running[:, -1:] * (1 - 1e-15))
            child = torch.searchsorted(running, mass, right=True)
            mass = mass - (running - children).gather(1, child)
            index = child[:, 0].add(index, alpha=FAN_OUT)
        return index
