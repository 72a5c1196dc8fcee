"""One LightningModule for each method."""

from research.methods.base import Method
from research.methods.dqn import DQN
from research.methods.ppo import PPO
from research.methods.r2d2 import R2D2

__all__ = ["DQN", "PPO", "R2D2", "Method"]
