"""What a method can show besides numbers. Plain text is a `str`."""

from typing import NamedTuple

from torch import Tensor


class Video(NamedTuple):
    frames: Tensor  # [T, C, H, W] from 0 to 1, in grey or in colour


class Forecast(NamedTuple):
    """Predictions beside the truth, both [T, dimensions]. The first `observed_steps` were seen by the predictor."""

    truth: Tensor
    predicted: Tensor
    observed_steps: int


Media = str | Video | Forecast
