"""Image augmentation."""

import torch
from torch import Tensor


def random_shift(images: Tensor, uniform: Tensor, pixels: int) -> Tensor:
    """Move each image [B, C, H, W] by up to `pixels` each way, repeating its edges (Kostrikov et al. 2020).

    `uniform` [B, 2], in [0, 1), chooses the shifts down and across. Stacked frames move together.
    """
    shifts = (uniform * (2 * pixels + 1)).long() - pixels
    height, width = images.shape[-2:]
    rows = (torch.arange(height, device=images.device) + shifts[:, :1]).clamp(0, height - 1)  # [B, H]
    columns = (torch.arange(width, device=images.device) + shifts[:, 1:]).clamp(0, width - 1)  # [B, W]
    source = (rows[:, :, None] * width + columns[:, None]).flatten(1)  # [B, H·W]
    return images.flatten(2).gather(2, source[:, None].expand(-1, images.shape[1], -1)).view_as(images)
