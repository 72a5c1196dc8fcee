"""Acting without torch's overhead, which for a small network on a CPU is most of the time."""

from operator import itemgetter
from typing import Any

from torch import Tensor

from research.ops.lowering import lower
from research.policy import Policy
from research.rows import Columns

TRUSTED_MODULES = ("research.", "torch.nn.modules.")


class TracedPolicy:
    """Calls NumPy on the policy's own weights. A policy with any class of the user's in it is called as it is."""

    def __init__(self, policy: Policy, row: Columns, state: Columns, context: Columns) -> None:
        self.policy, self.context = policy, context
        self.row_names, self.state_names = [name for name in row if name not in context], list(state)
        self._row_values = itemgetter(*self.row_names)
        self._trace(row, state)

    def _trace(self, row: Columns, state: Columns) -> None:
        modules = list(self.policy.modules())
        trusted = row["reward"].is_cpu and all(
            type(each).__module__.startswith(TRUSTED_MODULES) and not (each._forward_hooks or each._forward_pre_hooks)
            for each in modules
        )
        varying = [*self._row_values(row), *state.values()]
        self.lowered = lower(self._flat, varying, list(self.context.values())) if trusted else None
        tables = [table for each in modules for table in (each._parameters, each._buffers)] if self.lowered else []
        self._addresses: list[tuple[Any, str, int]] = [
            (table, name, values.data_ptr()) for table in tables for name, values in table.items() if values is not None
        ]

    def _flat(self, *tensors: Tensor) -> list[Tensor]:
        remaining = iter(tensors)
        row, state, context = (
            {name: next(remaining) for name in names} for names in (self.row_names, self.state_names, self.context)
        )
        outputs, state = self.policy(row | context, state)
        self.output_names = list(outputs)
        return [*outputs.values(), *(state[name] for name in self.state_names)]

    @property
    def is_stale(self) -> bool:
        """A weight that was replaced, as by `weight.data = ...`, is not the one that NumPy sees."""
        return any(table[name].data_ptr() != address for table, name, address in self._addresses)

    def prepare(self, row: Columns, state: Columns, retrace: bool) -> None:
        """Call whenever the weights or the context may have changed."""
        if retrace:
            self._trace(row, state)
        if self.lowered is not None:
            self.lowered.prepare(*self.context.values())

    def __call__(self, row: Columns, state: Columns) -> tuple[Columns, Columns]:
        if self.lowered is None:
            return self.policy(row, state)
        results = self.lowered([*self._row_values(row), *map(state.__getitem__, self.state_names)])
        outputs = dict(zip(self.output_names, results, strict=False))
        return outputs, dict(zip(self.state_names, results[len(outputs) :], strict=True)) if state else state
