"""NumPy's kernels where IEEE 754 fixes every bit of the result. On a small tensor they cost a third of torch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_ELEMENTS = 4096
ARITHMETIC: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
ARITHMETIC |= {"neg": np.negative, "reciprocal": np.reciprocal, "minimum": np.minimum, "maximum": np.maximum}
ARITHMETIC |= {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
LOGIC: dict[str, Any] = {"bitwise_not": np.invert, "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or}
TYPES = (torch.bool, torch.int64, torch.float32, torch.float64)


def in_numpy(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Callable[[], Any] | None:
    """A call that does torch's operation `name` on the same memory, if there is one."""
    tensors = [result, *(each for each in args if isinstance(each, Tensor))]
    if not all(isinstance(each, Tensor) and each.dtype in TYPES and each.numel() <= MAX_ELEMENTS for each in tensors):
        return None
    with torch._C.DisableTorchFunction():  # a view is no read of the values
        out, *inputs = (each.numpy() for each in tensors)
    if name == "clone" or (name == "_to_copy" and out.dtype.kind == "f"):
        return partial(np.copyto, out, inputs[0], "unsafe")
    if name in LOGIC and len(inputs) == len(args):
        return partial(LOGIC[name], *inputs, out=out)
    # The two promote alike only where all floats have one type, and all else is a flag or a Python number.
    floats = {each.dtype for each in (out, *inputs) if each.dtype != bool}
    if name not in ARITHMETIC or kwargs or len(floats) != 1 or (kind := floats.pop()).kind != "f":
        return None
    arrays = iter(inputs)
    operands = [next(arrays) if isinstance(each, Tensor) else np.array(each, kind) for each in args]
    return partial(ARITHMETIC[name], *operands, out=out) if len(operands) == ARITHMETIC[name].nin else None
