"""What a CUDA graph is to a GPU: torch's kernels, recorded once, then called again on the same memory.

A replay leaves out modules, autograd, views and allocation, which on small tensors cost more than the arithmetic.
What the recorded code decided in Python is frozen.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from research.ops.exact_kernels import in_numpy

MAX_BYTES = 2**24  # every result keeps its own memory, which must fit the processor's cache
ARITHMETIC = ("add", "sub", "mul", "div")
CONSTANTS = ("lift_fresh", "scalar_tensor", "arange", "ones", "ones_like", "zeros", "zeros_like", "new_zeros")


class _WatchForReads(TorchFunctionMode):
    """NumPy and lists read a tensor's values without passing through the dispatcher."""

    saw_one = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_one |= function in (Tensor.numpy, Tensor.tolist, Tensor.__array__)
        return function(*args, **(kwargs or {}))


class Tape(TorchDispatchMode):
    """Run inside `recording`, then `replay` if it `is_complete`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []
        self.is_complete, self._bytes = True, 0

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _WatchForReads() as watch, self:
            yield
        self.is_complete &= not watch.saw_one

    def replay(self) -> None:
        with torch.inference_mode(), np.errstate(all="ignore"):
            for call in self.calls:
                call()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        if self.is_complete:
            # Aliases keep the memory, and today's shape, without keeping autograd's graph.
            self._record(operation, *tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result)))
        return result

    def _record(self, operation: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name, results = operation.overloadpacket.__name__, tree_leaves(result)
        read = {_memory(each) for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)}
        fresh = [each for each in results if isinstance(each, Tensor) and _memory(each) not in read]
        self._bytes += sum(each.nbytes for each in fresh)
        if self._bytes > MAX_BYTES or _depends_on_values(operation, args):
            self.is_complete, self.calls = False, []
        elif name in CONSTANTS:  # which later calls may overwrite
            self.calls.append(_writing_into(torch.ops.aten.clone.default, (result.clone(),), {}, results))
        elif torch.Tag.inplace_view in operation.tags or "empty" in name:
            return
        elif fresh:
            self.calls.append(_writing_into(operation, args, kwargs, results))
        elif operation._schema.is_mutable:
            self.calls.append(partial(operation._op, *args, **kwargs))


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _depends_on_values(operation: Any, args: Any) -> bool:
    """Whether a value leaves for Python, or decides a shape."""
    if operation is torch.ops.aten.index.Tensor:
        return any(each is not None and each.dtype == torch.bool for each in args[1])
    return torch.Tag.data_dependent_output in operation.tags or torch.Tag.dynamic_output_shape in operation.tags


def _writing_into(operation: Any, args: Any, kwargs: dict[str, Any], results: list[Any]) -> Callable[[], Any]:
    """The quickest call that leaves the operation's results where the recorded ones are."""
    name = operation.overloadpacket.__name__
    if call := in_numpy(name, args, kwargs, results[0]):
        return call
    if name in ("clone", "_to_copy"):
        return partial(results[0].copy_, args[0])
    if name == "relu":  # which is this inside torch, and takes no `out`
        return partial(torch.clamp_min, args[0], 0, out=results[0])
    if name in ARITHMETIC and isinstance(args[1], float | int) and args[0].dtype == torch.float32:
        args = (args[0], torch.tensor(float(args[1])), *args[2:])  # or each call would convert the number
    if name.endswith("_loss") and not results[0].dim():  # given `out`, it resizes that twice, and warns each time
        return _call_and_copy(operation, args, kwargs, results)
    given = {key: value for key, value in kwargs.items() if key not in ("layout", "device", "pin_memory")}
    if len(results) == 1 and hasattr(torch._C._VariableFunctions, name):
        call = partial(getattr(torch._C._VariableFunctions, name), *args, **given, out=results[0])
        if _is_accepted(call, results[0]):
            return call
    inputs = [(each.name, str(each.type)) for each in operation._schema.arguments]
    for overload in (getattr(operation.overloadpacket, each) for each in operation.overloadpacket.overloads()):
        outputs = [each.name for each in overload._schema.arguments if each.is_out]
        same = [(each.name, str(each.type)) for each in overload._schema.arguments if not each.is_out] == inputs
        if same and len(outputs) == len(results) and torch.Tag.generated not in overload.tags and None not in results:
            return partial(overload._op, *args, **kwargs, **dict(zip(outputs, results, strict=True)))
    return _call_and_copy(operation, args, kwargs, results)


def _call_and_copy(operation: Any, args: Any, kwargs: dict[str, Any], results: list[Any]) -> Callable[[], Any]:
    call = partial(operation._op, *args, **kwargs)
    if torch.is_grad_enabled() and "rnn" in operation.name():  # which tells an LSTM's kernel to keep its workspace
        call = torch.enable_grad()(call)

    def call_and_copy() -> None:
        returned = call()
        for old, new in zip(results, [returned] if isinstance(returned, Tensor) else returned, strict=True):
            if old is not None:
                old.copy_(new)

    return call_and_copy


def _is_accepted(call: Callable[[], Any], result: Tensor) -> bool:
    """Torch's own Python functions are the quickest to call, but not all take `out`."""
    saved = result.clone()
    try:
        with torch.random.fork_rng([]):
            call()
    except (TypeError, RuntimeError):
        return False
    result.copy_(saved)
    return True
