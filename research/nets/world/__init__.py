"""The networks of DreamerV3. Each is sized by one width, d."""

from research.nets.world.heads import ActionHead, ReturnScale, ScalarHead
from research.nets.world.model import WorldModel
from research.nets.world.state_space import Latent

__all__ = ["ActionHead", "Latent", "ReturnScale", "ScalarHead", "WorldModel"]
