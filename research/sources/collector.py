"""Stepping environments with a policy, in this process."""

import math
import pickle
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from research.core.errors import Diverged, InputError, RunError, described
from research.core.policy import Policy
from research.core.rows import Chunk, Columns, blank_row
from research.envs import EnvConfig, make_envs
from research.envs.batched import Arrays
from research.envs.checks import check_masks
from research.replay import Sampler
from research.sources.acting import Acting, example_row, joined
from research.sources.base import HEARTBEAT, Placement, Request, Source
from research.sources.episodes import EpisodeTally
from research.sources.preemption import FinishLine, min_rows

LOG_ONLY = ("raw_reward", "is_last")


class Collector(Source):
    """Steps `count` environments together.

    Args:
        overlap: Choose each round's first action before the learner's updates, so that a simulator with threads of its
            own steps during them.
        preempt_share: End the round early once this share of the ranks have finished theirs.
    """

    def __init__(
        self,
        env: EnvConfig,
        count: int,
        overlap: bool = False,
        preempt_share: float | None = None,
        evaluation: bool = False,
    ) -> None:
        self.env, self.overlap, self.preempt_share = env, overlap, preempt_share
        with HEARTBEAT.slow_work():
            self.envs = make_envs(env, count, evaluation)
        self.spec, self.streams = self.envs.codec.spec, self.envs.count
        self.normaliser = self.envs.normaliser
        row = {name: values.numpy() for name, values in blank_row(self.spec, self.streams, stacked=False).items()}
        row |= {"raw_reward": np.zeros(self.streams), "is_last": row["is_first"]}
        row["version"] = np.zeros(self.streams, np.int32)
        self._formats = {name: (like.shape, like.dtype) for name, like in row.items() if name != "action"}
        self._all_streams = np.arange(self.streams)

    def example(self, policy: Policy) -> Columns:
        return example_row(policy, self.spec)

    def start(self, policy: Policy, placement: Placement) -> None:
        self.placement = placement
        self.finish_line = FinishLine(self.preempt_share, 1) if self.preempt_share else None
        self.acting = Acting(policy, self.spec, self.streams, placement)
        self.acting.rehearse()
        self.tally = EpisodeTally(self.streams, self.env.info_keys)
        self.needs_reset, self.action_sent = True, False

    def report(self) -> Any:
        return self.envs.round_report()

    def merge(self, reports: list[Any]) -> dict[str, float]:
        return self.envs.merge_reports(reports)

    def attach(self, sampler: Sampler) -> None:
        self.envs.share_progress()

    def refresh(self, weights: Columns) -> None:
        self.acting.policy.load_state_dict(weights)

    def collect(self, request: Request) -> list[Chunk]:
        if self.finish_line is None:
            return self.step(request)
        self.finish_line.begin_round()
        chunks = self.step(request, self.finish_line.is_closed)
        self.finish_line.arrive()
        return chunks

    def step(self, request: Request, is_preempted: Callable[[], bool] | None = None) -> list[Chunk]:
        was_reset, rows = self.needs_reset, request.rows + self.needs_reset
        arrays = {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in self._formats.items()}
        arrays["version"].fill(request.version)
        host = {name: torch.from_numpy(values) for name, values in arrays.items() if name not in LOG_ONLY}
        columns = host
        if self.placement.device.type != "cpu":  # each frame crosses once, for the policy and for replay
            columns = {name: torch.empty_like(values, device=self.placement.device) for name, values in host.items()}
        recorded: list[Columns] = []
        partial_rows: dict[int, np.ndarray] = {}
        acting, self.envs.last_infos = self.acting, {}
        acting.context["progress"].fill_(request.progress)
        try:
            with acting:
                by_row = [columns[name].unbind() for name in acting.inputs]
                for row, views in enumerate(zip(*by_row, strict=True)):
                    present = self._advance(arrays, row)
                    if columns is not host:
                        for name, values in host.items():
                            columns[name][row].copy_(values[row], non_blocking=True)
                    if present is not None:
                        partial_rows[row] = present
                    inputs = dict(zip(acting.inputs, views, strict=True))
                    flags = None if present is None else inputs["is_first"]
                    recorded.append(acting.observe(inputs, True in arrays["is_first"][row].tolist(), flags))
                    if is_preempted and row + 1 - was_reset >= min_rows(request.rows) and is_preempted():
                        break
                if self.overlap:
                    self._send()
        except Exception:
            # A NaN is the likelier cause of whatever it broke.
            self._check_finite(arrays, joined(recorded) if recorded else {}, request)
            raise
        finally:
            HEARTBEAT.waiting_since = None
        outputs = joined(recorded)
        self._check_finite(arrays, outputs, request)
        if len(recorded) < rows:
            arrays = {name: values[: len(recorded)] for name, values in arrays.items()}
            columns = {name: values[: len(recorded)] for name, values in columns.items()}
        if self.spec["action_mask"]:
            check_masks(arrays)
        return self._chunks(arrays, columns | outputs, partial_rows, was_reset)

    def _send(self) -> None:
        self.envs.send(self.acting.act().numpy(force=True))
        self.action_sent = True

    def _advance(self, arrays: Arrays, row: int) -> np.ndarray | None:
        if not (self.action_sent or self.needs_reset):
            self._send()
        HEARTBEAT.waiting_since, self.action_sent = time.monotonic(), False
        try:
            if not self.needs_reset:
                return self.envs.receive(arrays, row)
            self.envs.reset(self.placement.stream_seeds(self.streams), arrays)
            self.needs_reset = False
            return None
        except (InputError, RunError):
            raise
        except (Exception, SystemExit) as error:
            raise RunError(f"The environment {self.env.id} raised {described(error)}") from error

    def _check_finite(self, arrays: Arrays, outputs: Columns, request: Request) -> None:
        faults = []
        if outputs and self.spec["action"]["kind"] == "continuous":
            arrays = arrays | {"action": outputs["action"].cpu().numpy()}
        for order, name in enumerate(("action", "reward", *self.envs.codec.float_columns)):
            if name in arrays and not math.isfinite(arrays[name].sum(dtype=float)):
                position = tuple(np.argwhere(~np.isfinite(arrays[name]))[0])
                faults.append((position[0], order, name, arrays[name][position]))
        if faults:
            row, _, name, value = min(faults)
            step = request.env_steps + np.count_nonzero(~arrays["is_first"][: row + 1])
            what = f"{'NaN' if np.isnan(value) else 'infinite'} at agent step {step:,}."
            if name == "action":
                raise Diverged(f"The policy's action is {what}")
            raise RunError(f"The {name.replace('obs', 'observation', 1)} from {self.env.id} is {what}")

    def _chunks(self, arrays: Arrays, columns: Columns, partial_rows: dict[int, np.ndarray], cut: bool) -> list[Chunk]:
        stepped = ~arrays["is_first"]
        if partial_rows:
            stepped[list(partial_rows)] = False
            chunks = []
            for row in range(len(stepped)):
                streams = self._all_streams[partial_rows.get(row, slice(None))]
                chunks.append(
                    Chunk({name: each[row, streams.tolist()][None] for name, each in columns.items()}, streams)
                )
        else:
            chunks = [Chunk(columns, self._all_streams)]
        first = chunks[0]
        first.steps, first.cut = int(np.count_nonzero(stepped)), cut
        first.episodes = self.tally.add(
            arrays["raw_reward"], stepped, self.envs.last_infos, self.placement.first_stream
        )
        return chunks

    def save(self) -> tuple[dict[str, Any], bytes | None]:
        state = {
            "acting": self.acting.state_dict(),
            "returns": torch.tensor(self.tally.returns),
            "lengths": torch.tensor(self.tally.lengths),
            "needs_reset": self.needs_reset,
            "action_sent": self.action_sent,
        }
        return state, self.envs.snapshot()

    def restore(self, state: dict[str, Any], simulators: bytes | None) -> bool:
        if simulators is None:
            return False
        try:
            self.envs.restore(simulators)
        except pickle.UnpicklingError:
            return False
        self.acting.load_state_dict(state["acting"])
        self.tally.returns, self.tally.lengths = state["returns"].numpy(), state["lengths"].numpy()
        self.needs_reset, self.action_sent = state["needs_reset"], state["action_sent"]
        if self.action_sent:
            self.envs.send(state["acting"]["outputs"]["action"].numpy())
        return True

    def close(self) -> None:
        self.envs.close()
