"""Feeding a policy: frame stacks, recurrent state and their resets."""

from typing import Any

import torch
from torch import Tensor

from research.errors import InputError
from research.policy import Policy
from research.rows import Columns, Spec, action_shape, align, blank_row
from research.sources.base import Placement
from research.sources.tracing import TracedPolicy


class Acting:
    """A policy, with the latest row and the state of each of its streams."""

    def __init__(self, policy: Policy, spec: Spec, streams: int, placement: Placement) -> None:
        self.policy, self.spec, self.streams = policy, spec, streams
        self.stacked = list(spec["observation"]) if spec["frame_stack"] > 1 else []
        device = placement.device
        self.context = {
            "stream": torch.arange(streams, device=device) + placement.first_stream,
            "stream_count": torch.tensor(placement.stream_count, device=device),
            "progress": torch.ones((), device=device),
        }
        self.row = {name: values.to(device) for name, values in blank_row(spec, streams).items()}
        del self.row["terminated"], self.row["truncated"]
        self.inputs = [name for name in self.row if name != "action"]
        self.row |= self.context
        self.state = self.next_state = policy.initial_state(streams)
        self.outputs: Columns = {}
        self._modules = list(policy.modules())
        self.traced: TracedPolicy | None = None

    def __enter__(self) -> None:
        """Act in evaluation mode, without gradients. `Module.eval` is too slow to call on every round."""
        self._uses_torch = self.traced is None or self.traced.lowered is None or self.traced.is_stale
        if self._uses_torch:
            self._modes = [module.training for module in self._modules]
            for module in self._modules:
                vars(module)["training"] = False
            self._no_gradients = torch.inference_mode()
            self._no_gradients.__enter__()
        if self.traced is not None:
            self.traced.prepare(self.row, self.state, retrace=self._uses_torch and self.traced.is_stale)

    def __exit__(self, *error: Any) -> None:
        if not self._uses_torch:
            return
        self._no_gradients.__exit__(*error)
        for module, training in zip(self._modules, self._modes, strict=True):
            vars(module)["training"] = training

    def trace(self) -> None:
        """Worth its cost before many steps."""
        with self:
            self.traced = TracedPolicy(self.policy, self.row, self.state, self.context)

    def act(self) -> Tensor:
        self.outputs, self.next_state = (self.traced or self.policy)(self.row, self.state)
        return self.outputs["action"]

    def observe(self, row: Columns, any_first: bool, present: Tensor | None = None) -> Columns:
        """Take the row that followed `act`, and return the policy's columns to store with it.

        Streams that are not `present` got no row, and stay as they were.
        """
        outputs, state = self.outputs, self.next_state
        older = {name: self.row[name][:, row[name].shape[1] :] for name in self.stacked} if self.stacked else {}
        if any_first:
            first = row["is_first"]
            outputs = outputs | {"action": _blank(first, outputs.get("action", self.row["action"]))}
            older = {name: _blank(first, frames) for name, frames in older.items()}
            state = _choose(first, self.policy.initial_state(self.streams), state) if state else state
        for name, frames in older.items():
            row[name] = torch.cat([frames, row[name]], 1)
        row["action"] = outputs["action"]
        if present is not None:
            row, state = _choose(present, row, self.row), _choose(present, state, self.state)
        self.row, self.state = row | self.context, state
        return outputs | {f"state.{name}": values for name, values in state.items()} if state else outputs

    def rehearse(self) -> Columns:
        """Act once on a blank row, to learn the policy's columns. It gives the first row its outputs."""
        with self, torch.random.fork_rng([] if self.row["reward"].is_cpu else [self.row["reward"].device]):
            action = self.act()
        if action.shape != (self.streams, *action_shape(self.spec)) or action.dtype != self.row["action"].dtype:
            expected = self.row["action"]
            raise InputError(
                f"The policy's action is {action.dtype} {list(action.shape)}, "
                f"but this environment takes {expected.dtype} {list(expected.shape)}."
            )
        return self.outputs | {f"state.{name}": values for name, values in self.next_state.items()}

    def state_dict(self) -> dict[str, Columns]:
        parts = {"row": self.row, "state": self.state, "next_state": self.next_state, "outputs": self.outputs}
        return {part: {name: values.cpu().clone() for name, values in parts[part].items()} for part in parts}

    def load_state_dict(self, saved: dict[str, Columns]) -> None:
        for part, columns in saved.items():
            setattr(self, part, {name: values.to(self.context["stream"].device) for name, values in columns.items()})
        self.row |= self.context


def example_row(policy: Policy, spec: Spec) -> Columns:
    """One stored row: the environment's columns, the policy's, and the `version` of its weights."""
    device = next((parameter.device for parameter in policy.parameters()), torch.device("cpu"))
    outputs = Acting(policy, spec, 2, Placement((0,), 2, device=device)).rehearse()
    row = blank_row(spec, 2, stacked=False) | {"version": torch.zeros(2, dtype=torch.int32)}
    if taken := [name for name in outputs if name != "action" and name in (*row, "mask", "episode_step")]:
        raise InputError(f"The policy's outputs {taken} would overwrite the engine's columns. Rename them.")
    return {name: values[0].cpu().clone() for name, values in (row | outputs).items()}


def _blank(flags: Tensor, values: Tensor) -> Tensor:
    return values.masked_fill(align(flags, values), 0)


def _choose(flags: Tensor, where_true: Columns, otherwise: Columns) -> Columns:
    return {name: values.where(align(flags, values), otherwise[name]) for name, values in where_true.items()}
