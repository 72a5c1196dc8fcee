"""Torsos, heads and recurrent cores."""

from research.nets.encoder import Encoder
from research.nets.heads import QHead
from research.nets.recurrent import LSTM
from research.nets.targets import copy_weights, frozen_copy
from research.nets.torsos import MLP, NatureCNN, SmallCNN

__all__ = ["LSTM", "MLP", "Encoder", "NatureCNN", "QHead", "SmallCNN", "copy_weights", "frozen_copy"]
