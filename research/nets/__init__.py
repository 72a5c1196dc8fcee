"""Torsos, heads and recurrent cores."""

from research.nets.action_heads import CategoricalHead, GaussianHead
from research.nets.actor_critic import ActorCritic, Trunk
from research.nets.encoder import Encoder
from research.nets.heads import QHead
from research.nets.normalisers import Normaliser, ObservationNormaliser
from research.nets.recurrent import LSTM
from research.nets.targets import average_weights, copy_weights, frozen_copy
from research.nets.torsos import MLP, NatureCNN, SmallCNN

__all__ = [
    "LSTM",
    "MLP",
    "ActorCritic",
    "CategoricalHead",
    "Encoder",
    "GaussianHead",
    "NatureCNN",
    "Normaliser",
    "ObservationNormaliser",
    "QHead",
    "SmallCNN",
    "Trunk",
    "average_weights",
    "copy_weights",
    "frozen_copy",
]
