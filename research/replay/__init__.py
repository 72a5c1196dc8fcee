"""Keeping rows, and cutting batches from them."""

from research.replay.batch import Batch
from research.replay.fresh import Fresh
from research.replay.replay import Replay
from research.replay.sampler import Sampler
from research.replay.selectors import Proportional, RankBased, Selector, Uniform
from research.replay.windows import Window

__all__ = ["Batch", "Fresh", "Proportional", "RankBased", "Replay", "Sampler", "Selector", "Uniform", "Window"]
