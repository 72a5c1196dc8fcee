"""R2D2's invertible value rescaling (Kapturowski et al. 2019)."""

from torch import Tensor

EPSILON = 1e-3


def rescale(value: Tensor) -> Tensor:
    """h(x) = sign(x)(√(|x| + 1) − 1) + εx."""
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + EPSILON * value


def unscale(value: Tensor) -> Tensor:
    """h⁻¹, arranged to avoid the cancellation that costs the textbook form its float32 precision."""
    z = value.abs() + 1 + EPSILON
    return value.sign() * ((2 * z / (1 + (1 + 4 * EPSILON * z).sqrt())) ** 2 - 1)
