"""Random acyclic graphs, drawn edge by edge (Zhuge et al. 2024)."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import logsigmoid

Edge = tuple[int, int]


def drop_cycles(
    fixed: Sequence[Edge], candidates: Sequence[Edge], wanted: Sequence[bool] | None = None
) -> tuple[list[bool], list[bool]]:
    """Visit the candidates in order, and add each wanted one unless it would close a cycle.

    Returns which were added, and which were skipped, wanted or not.
    """
    edges = [*fixed, *candidates]
    reach = [1 << node for node in range(1 + max(map(max, edges), default=0))]  # as bit sets, each with its own node
    added, skipped = [], []
    for (start, end), flag in zip(edges, [True] * len(fixed) + list(wanted or [True] * len(candidates)), strict=True):
        skipped.append(bool(reach[end] >> start & 1))
        added.append(flag and not skipped[-1])
        if added[-1] and not reach[start] >> end & 1:
            reach = [each | reach[end] if each >> start & 1 else each for each in reach]
    return added[len(fixed) :], skipped[len(fixed) :]


def graph_log_prob(logits: Tensor, edges: Tensor, skipped: Tensor) -> Tensor:
    """Σ z log σ(θ) + (1 − z) log σ(−θ) over the last axis. A skipped edge was never drawn, so it adds nothing."""
    return logsigmoid(logits.where(edges, -logits)).masked_fill(skipped, 0).sum(-1)


def ancestors(edges: Sequence[Edge], node: int) -> dict[int, list[int]]:
    """`node` and all that lead to it, each with its predecessors in order."""
    before: dict[int, list[int]] = {}
    for start, end in sorted(edges):
        before.setdefault(end, []).append(start)
    found, unvisited = {}, [node]
    while unvisited:
        if (each := unvisited.pop()) not in found:
            found[each] = before.get(each, [])
            unvisited += found[each]
    return found
