"""Replaying a small tensor function with NumPy, whose calls cost a fifth of torch's.

One run is recorded, and each operation's stand-in is checked against torch's result. What the function decides in
Python is frozen, so this is for the project's own code. Tensors that it closes over stay shared, and may change in
place.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from research.ops.numpy_rules import RANDOM, RULES, TooLarge

Step = tuple[Callable[..., Any], Callable[[list[Any]], Any], int]  # function, its arguments' getter, its result's slot


class _Recording(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.values: list[Any] = []  # by slot: constants, and the recorded run's results
        self.steps: list[Step] = []
        self.varying = set(range(len(inputs)))  # the slots that depend on an input, or on noise
        self.slots: dict[int, int] = {}
        self.tensors: list[Tensor] = []  # kept alive, so that no id is used twice
        self.supported = True
        for tensor in inputs:
            self.slots[id(tensor)] = self._store(tensor.numpy())

    def _store(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def slot_of(self, value: Any) -> int:
        if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
            return self._add_step(lambda *parts: parts, [self.slot_of(each) for each in value])
        if not isinstance(value, Tensor):
            return self._store(value)
        if id(value) not in self.slots:
            self.tensors.append(value)
            self.slots[id(value)] = self._store(value.detach().numpy())
        return self.slots[id(value)]

    def _add_step(self, function: Callable[..., Any], slots: list[int], random: bool = False) -> int:
        fetch = itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))
        self.steps.append((function, fetch, self._store(function(*fetch(self.values)))))
        if random or not self.varying.isdisjoint(slots):
            self.varying.add(self.steps[-1][2])
        return self.steps[-1][2]

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if self.supported:
            try:
                self._record(operation.overloadpacket.__name__, args, kwargs or {}, result)
            except (KeyError, TypeError, ValueError, IndexError, TooLarge):
                self.supported = False
        return result

    def _record(self, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if not isinstance(result, Tensor | list | tuple):
            raise TypeError("a value left for Python to branch on")
        if name == "detach" or (name == "to" and result is args[0]):
            self.tensors.append(result)  # type: ignore[arg-type]
            self.slots[id(result)] = self.slot_of(args[0])
            return
        slot = self._add_step(
            RULES[name](result, *args, **kwargs), [self.slot_of(each) for each in args], name in RANDOM
        )
        several = not isinstance(result, Tensor)
        for index, tensor in enumerate([result] if isinstance(result, Tensor) else result):
            own, expected = self._add_step(itemgetter(index), [slot]) if several else slot, tensor.numpy()
            if self.values[own].dtype != expected.dtype:  # the two promote types differently
                own = self._add_step(lambda values, dtype=expected.dtype: values.astype(dtype), [own])
            actual = self.values[own]
            if actual.shape != expected.shape or not (
                name in RANDOM or np.allclose(actual, expected, 1e-3, 1e-4, True)
            ):
                raise ValueError(f"{name} gave another result")
            self.tensors.append(tensor)
            self.slots[id(tensor)], self.values[own] = own, expected  # so that later checks follow torch's noise


class Lowered:
    """From arrays to arrays. Call `prepare` first, and again whenever a tensor that it closes over has changed."""

    def __init__(self, recording: _Recording, outputs: list[int]) -> None:
        self._values, self._outputs = recording.values, outputs
        self._varying_steps = [step for step in recording.steps if step[2] in recording.varying]
        self._steady_steps = [step for step in recording.steps if step[2] not in recording.varying]

    def prepare(self) -> None:
        values = self._values
        for step, fetch, slot in self._steady_steps:
            values[slot] = step(*fetch(values))

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = self._values
        values[: len(inputs)] = inputs
        for step, fetch, slot in self._varying_steps:
            values[slot] = step(*fetch(values))
        return [values[slot] for slot in self._outputs]


def lower(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Lowered | None:
    """`function(*inputs)` for these shapes, or None if NumPy cannot stand in. Its noise is NumPy's."""
    numpy_state = np.random.get_state()
    with torch.random.fork_rng([]), torch.inference_mode():
        inputs = [tensor.clone() for tensor in inputs]
        with _Recording(inputs) as recording:
            results = function(*inputs)
    np.random.set_state(numpy_state)
    return Lowered(recording, [recording.slot_of(tensor) for tensor in results]) if recording.supported else None
