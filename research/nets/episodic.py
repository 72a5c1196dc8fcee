"""Recurrence over sequences that run through the ends of episodes."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from research.nets.recurrent import LSTM
from research.rows import Columns


class EpisodicLSTM(LSTM):
    def unroll(self, inputs: Tensor, state: Columns, is_first: Tensor) -> Tensor:
        """Outputs [T, B, size] for `inputs` [T, B, features]. The state is zeroed wherever `is_first` [T, B] holds."""
        # A CUDA graph cannot depend on where the resets fall, and makes small steps cheap.
        unroll = self.between_resets if inputs.is_cpu else self.step_by_step
        return unroll(inputs, state, is_first)

    def between_resets(self, inputs: Tensor, state: Columns, is_first: Tensor) -> Tensor:
        resets = np.flatnonzero(is_first[1:].numpy().any(1)) + 1
        outputs = []
        for start, stop in pairwise([0, *resets.tolist(), len(inputs)]):
            output, state = self(inputs[start:stop], _reset(state, is_first[start]))
            outputs.append(output)
        return torch.cat(outputs)

    def step_by_step(self, inputs: Tensor, state: Columns, is_first: Tensor) -> Tensor:
        outputs = []
        for step, first in zip(inputs, is_first, strict=True):
            output, state = self(step, _reset(state, first))
            outputs.append(output)
        return torch.stack(outputs)


def _reset(state: Columns, first: Tensor) -> Columns:
    return {name: values.masked_fill(first[:, None], 0) for name, values in state.items()}
