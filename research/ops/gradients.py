"""Gradient clipping."""

import torch
from torch import Tensor


def clip_global_norm(gradients: list[Tensor], limit: float) -> None:
    """Scale in place so that the norm over all of them, shards included, is at most `limit`.

    It is `clip_grad_norm_` without the sorting by device, which on a small network takes longer than the clipping.
    """
    if gradients:
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1.0))
