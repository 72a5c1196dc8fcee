"""NumPy's stand-ins for torch's operations, for `lowering`.

A rule sees the recorded result and arguments, and returns the function to call with the positional arguments.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

Function = Callable[..., Any]
MAX_MULTIPLICATIONS = 2**18  # above this OpenBLAS starts threads, and torch's overhead no longer matters
_ZERO = np.zeros((), np.float32)  # a Python number would be converted on every call


class TooLarge(Exception):
    """Torch is the quicker here."""


def _noise() -> np.random.Generator:
    """Draws from the global state, which checkpoints save."""
    return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]


def _plain(function: Function) -> Function:
    def rule(result: Tensor, *args: Any) -> Function:
        return function

    return rule


def _reshape(result: Tensor, *args: Any) -> Function:
    shape = tuple(result.shape)
    return lambda values, *_: values.reshape(shape)


def _cast(result: Tensor, *args: Any, **kwargs: Any) -> Function:
    dtype = result.numpy().dtype
    return lambda values, *_: values.astype(dtype, copy=False)


def _constant(result: Tensor, *args: Any, **kwargs: Any) -> Function:
    values = result.numpy().copy()
    return lambda *_: values.copy()


def _random(name: str) -> Function:
    def rule(result: Tensor, *args: Any, **kwargs: Any) -> Function:
        draw = partial(getattr(_noise(), name), tuple(result.shape), result.numpy().dtype)
        return lambda *_: draw()

    return rule


def _randint(result: Tensor, high: int, size: Any, **kwargs: Any) -> Function:
    uniform: Function = partial(_noise().random, tuple(size))
    return lambda high, size: (uniform() * min(high, 2**53)).astype(np.int64)  # a quarter of the cost of `integers`


def _linear(result: Tensor, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Function:
    if result.numel() * weight.shape[1] > MAX_MULTIPLICATIONS:
        raise TooLarge
    if bias is None:
        return lambda inputs, weight, *_: inputs.dot(weight.T)
    return lambda inputs, weight, bias: inputs.dot(weight.T) + bias


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 * np.tanh(0.5 * values) + 0.5  # never overflows


def _lstm_cell(result: Any, inputs: Tensor, state: Any, input_weight: Tensor, hidden_weight: Tensor) -> Function:
    if len(inputs) * max(input_weight.numel(), hidden_weight.numel()) > MAX_MULTIPLICATIONS:
        raise TooLarge

    def step(inputs: np.ndarray, state: Any, input_weight: np.ndarray, hidden_weight: np.ndarray) -> Any:
        gates = (inputs.dot(input_weight.T) + state[0].dot(hidden_weight.T)).reshape(len(inputs), 4, -1)
        opened = _sigmoid(gates)  # input, forget, unused, output
        cell = opened[:, 1] * state[1] + opened[:, 0] * np.tanh(gates[:, 2])
        return opened[:, 3] * np.tanh(cell), cell

    return step


def _add(result: Tensor, *args: Any, alpha: float = 1) -> Function:
    return operator.add if alpha == 1 else lambda first, second: first + alpha * second


def _clamp(values: np.ndarray, low: Any = None, high: Any = None) -> np.ndarray:
    values = values if low is None else np.maximum(values, low)
    return values if high is None else np.minimum(values, high)


def _pad(values: np.ndarray, widths: list[int], mode: str, value: float) -> np.ndarray:
    _, after = widths
    return np.concatenate([values, np.full((*values.shape[:-1], after), value, values.dtype)], -1)


def _slice(values: np.ndarray, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1) -> np.ndarray:
    return values[(slice(None),) * (axis % values.ndim) + (slice(start, stop, step),)]


def _split(values: np.ndarray, sizes: int | list[int], axis: int = 0) -> list[np.ndarray]:
    ends = range(sizes, values.shape[axis], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return np.split(values, ends, axis)


def _reduction(function: Function) -> Function:
    def rule(result: Tensor, values: Tensor, axes: Any = None, keep: bool = False) -> Function:
        axis = tuple(axes) if isinstance(axes, list) else axes
        return lambda values, *_: function(values, axis, keepdims=keep)

    return rule


def _mean(values: np.ndarray, axis: Any, keepdims: Any) -> np.ndarray:
    total = np.add.reduce(values, axis, keepdims=keepdims)
    return total * (total.size / values.size)


def _log_softmax(values: np.ndarray, axis: int) -> np.ndarray:
    shifted = values - np.maximum.reduce(values, axis, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))


def _searchsorted(result: Tensor, ordered: Tensor, values: Tensor, right: bool = False) -> Function:
    if ordered.dim() == 1:
        return lambda ordered, values: ordered.searchsorted(values, "right" if right else "left")
    compare = operator.le if right else operator.lt
    return lambda ordered, values: np.add.reduce(compare(ordered[..., None, :], values[..., None]), -1)


def _gather(result: Tensor, values: Tensor, axis: int, index: Tensor) -> Function:
    axis, grid = axis % values.dim(), np.indices(index.shape, sparse=True)
    before, after = grid[:axis], grid[axis + 1 :]
    return lambda values, axis, index: values[(*before, index, *after)]


_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("mul", "sub", "neg", "pow", "eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(np, name) for name in ("tanh", "exp", "log", "sqrt", "square", "minimum", "maximum", "where")},
    "__and__": operator.and_,
    "bitwise_not": operator.invert,
    "div": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "rsub": lambda values, other: other - values,
    "sigmoid": _sigmoid,
    "relu": lambda values: np.maximum(values, _ZERO),
    "clamp": _clamp,
    "masked_fill": lambda values, mask, fill: np.where(mask, values.dtype.type(fill), values),
    "log_softmax": _log_softmax,
    "cumsum": lambda values, axis: values.cumsum(axis),
    "cat": np.concatenate,
    "stack": np.stack,
    "pad": _pad,
    "slice": _slice,
    "split": _split,
    "split_with_sizes": _split,
    "select": lambda values, axis, index: values.take(index, axis),
    "take": lambda values, index: values.take(index),
    "index_select": lambda values, axis, index: values.take(index, axis),
    "transpose": lambda values, first, second: values.swapaxes(first, second),
}
_NOISE = {"rand": "random", "rand_like": "random", "randn": "standard_normal", "randn_like": "standard_normal"}
RANDOM = {*_NOISE, "randint"}
RULES: dict[str, Function] = {
    **{name: _plain(function) for name, function in _FUNCTIONS.items()},
    **{name: _random(distribution) for name, distribution in _NOISE.items()},
    **dict.fromkeys(("view", "reshape", "flatten", "squeeze", "unsqueeze", "alias"), _reshape),
    **dict.fromkeys(("arange", "ones", "zeros", "ones_like", "zeros_like"), _constant),
    "to": _cast,
    "randint": _randint,
    "add": _add,
    "linear": _linear,
    "lstm_cell": _lstm_cell,
    "sum": _reduction(np.add.reduce),
    "mean": _reduction(_mean),
    "argmax": _reduction(np.ndarray.argmax),
    "searchsorted": _searchsorted,
    "gather": _gather,
}
