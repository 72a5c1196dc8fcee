"""Several environments stepped together, with one convention for resets whatever they use themselves."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from research.core.errors import InputError
from research.envs import checks, snapshots
from research.envs.spaces import MASK, Codec

Arrays = dict[str, np.ndarray]
CHECKED_ROWS = 200  # the first ones only, since checking costs more than a small simulator's step
STEP_VALUES = "(observation, reward, terminated, truncated, info)"


class Envs(ABC):
    """An episode's final observation is an ordinary row, and the reset is the row after it.

    Rows are written into zeroed [T, B, ...] arrays that the caller owns: the observation's columns, `reward`,
    `terminated`, `truncated` and `is_first`, and for the episode log `raw_reward` and `is_last`.
    """

    codec: Codec
    count: int
    last_infos: dict[tuple[int, int], Mapping[str, Any]]  # by (row, environment), where an episode ended
    normaliser: str | None = None  # a wrapper whose running statistics only training would have

    def _adopt(self, env: Any, codec: Codec) -> None:
        """Take the codec, check the wrappers, and have the first rows checked as they are written."""
        self.codec, self.normaliser = codec, checks.check_wrappers(env, codec)
        self._write: Callable[..., None] = self._write_checked
        self._checked_rows = 0

    def _write_checked(self, rows: Arrays, index: Any, *content: Any) -> None:
        checks.check_row(self.codec, *content)
        self.codec.write(rows, index, *content)
        self._checked_rows += 1
        if self._checked_rows == CHECKED_ROWS:
            self._write = self.codec.write

    @abstractmethod
    def reset(self, seeds: list[int], rows: Arrays) -> None:
        """Start an episode everywhere, as row 0."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Begin a step. A simulator with threads of its own works on it until `receive`."""

    @abstractmethod
    def receive(self, rows: Arrays, time: int) -> np.ndarray | None:
        """Finish the step as row `time`. If only some environments got a row, return their flags."""

    @abstractmethod
    def close(self) -> None: ...

    def share_progress(self) -> None:  # noqa: B027
        """From now on, a curriculum advances only through `merge_reports`, and so alike on every rank."""

    def round_report(self) -> Any:
        return None

    def merge_reports(self, reports: list[Any]) -> dict[str, float]:
        return {}

    def snapshot(self) -> bytes | None:
        """The simulators' whole state as a pickle, or None if it cannot be saved faithfully."""
        return None

    def restore(self, snapshot: bytes) -> None:
        raise NotImplementedError


class LoopEnvs(Envs):
    """Plain environments in a loop. Gymnasium's `SyncVectorEnv` costs more than a small simulator's own step."""

    def __init__(self, envs: list[gymnasium.Env], frame_stack: int) -> None:
        self.envs, self.count, self.last_infos = envs, len(envs), {}
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError("Each call must make a new environment, but two gave the same object.")
        first = envs[0].reset(seed=0)
        if not (isinstance(first, tuple | list) and len(first) == 2 and isinstance(first[1], Mapping)):
            raise InputError(f"reset() must return (observation, info), as in Gymnasium, not {first!r:.100}.")
        codec = Codec(envs[0].observation_space, envs[0].action_space, frame_stack, MASK in first[1])
        self._adopt(envs[0], codec)
        self.ended = [False] * self.count

    def reset(self, seeds: list[int], rows: Arrays) -> None:
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self._write(rows, (0, index), *env.reset(seed=seed))
        rows["is_first"][0] = True
        self.ended = [False] * self.count

    def send(self, actions: np.ndarray) -> None:
        actions = self.codec.decode(actions)
        self.actions = actions.tolist() if self.codec.action["kind"] == "discrete" else actions

    def receive(self, rows: Arrays, time: int) -> None:
        for index, env in enumerate(self.envs):
            cell = (time, index)
            if self.ended[index]:
                observation, info = env.reset()
                rows["is_first"][cell], self.ended[index] = True, False
            else:
                step = env.step(self.actions[index])
                if len(step) != 5:
                    raise InputError(f"step() must return {STEP_VALUES}, as in Gymnasium, but gave {len(step)} values.")
                observation, reward, terminated, truncated, info = step
                try:
                    rows["reward"][cell] = rows["raw_reward"][cell] = reward
                except (TypeError, ValueError):
                    rows["reward"][cell] = rows["raw_reward"][cell] = checks.numbers("reward", reward)
                if terminated or truncated:
                    rows["terminated"][cell], rows["truncated"][cell] = bool(terminated), bool(truncated)
                    rows["is_last"][cell] = self.ended[index] = True
                    self.last_infos[cell] = dict(info)
            self._write(rows, cell, observation, info)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def snapshot(self) -> bytes | None:
        return snapshots.dump((self.envs, self.ended))

    def restore(self, snapshot: bytes) -> None:
        saved = snapshots.load(snapshot)
        self.close()
        self.envs, self.ended = saved


class VectorEnvs(Envs):
    """A Gymnasium vector environment in any autoreset mode.

    One that does not spend a step on a reset cannot pause the environments that ended. Their reset rows are given
    out by a `receive` of their own, in which no environment steps.
    """

    def __init__(self, env: VectorEnv, frame_stack: int) -> None:
        self.env, self.count, self.last_infos = env, env.num_envs, {}
        # Some classes share one `metadata` between their instances, so the attribute is the better witness.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
        self.mode = AutoresetMode(mode)
        _, info = env.reset(seed=0)
        codec = Codec(env.single_observation_space, env.single_action_space, frame_stack, MASK in info)
        self._adopt(env, codec)
        self.ended = np.zeros(self.count, bool)
        self.waiting_reset: tuple[Any, Any] | None = None

    def reset(self, seeds: list[int], rows: Arrays) -> None:
        self._write(rows, 0, *self.env.reset(seed=seeds[0]), (self.count,))
        rows["is_first"][0] = True
        self.ended, self.waiting_reset = np.zeros(self.count, bool), None

    def send(self, actions: np.ndarray) -> None:
        self.actions = self.codec.decode(actions)

    def _step(self) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        return self.env.step(self.actions)

    def receive(self, rows: Arrays, time: int) -> np.ndarray | None:
        rows["is_first"][time] = resetting = self.ended
        if self.waiting_reset is not None:
            self._write(rows, time, *self.waiting_reset, (self.count,))
            self.ended, self.waiting_reset = np.zeros(self.count, bool), None
            return resetting
        observation, reward, terminated, truncated, info = self._step()
        self._write(rows, time, observation, info, (self.count,))
        try:
            rows["reward"][time] = rows["raw_reward"][time] = np.where(resetting, 0, reward)
        except ValueError:
            reward = checks.numbers("reward", reward, (self.count,))
            rows["reward"][time] = rows["raw_reward"][time] = np.where(resetting, 0, reward)
        rows["terminated"][time], rows["truncated"][time] = terminated, truncated
        rows["is_last"][time] = self.ended = np.logical_or(terminated, truncated)
        same_step = self.mode == AutoresetMode.SAME_STEP
        for index in np.flatnonzero(self.ended).tolist():
            last_info = _info_of(info.get("final_info", {}) if same_step else info, index)
            self.last_infos[time, index] = last_info
            if same_step:
                self._write(rows, (time, index), info["final_obs"][index], last_info)
        if self.mode != AutoresetMode.NEXT_STEP and self.ended.any():
            options = {"reset_mask": self.ended.copy()}
            self.waiting_reset = (observation, info) if same_step else self.env.reset(options=options)
        return None

    def close(self) -> None:
        self.env.close()

    @property
    def _reporter(self) -> Any:
        return self.env.unwrapped if hasattr(self.env.unwrapped, "round_report") else None

    def share_progress(self) -> None:
        if self._reporter is not None:
            self._reporter.merged_by_engine = True

    def round_report(self) -> Any:
        return None if self._reporter is None else self._reporter.round_report()

    def merge_reports(self, reports: list[Any]) -> dict[str, float]:
        return self._reporter.merge_reports(reports) or {}

    def snapshot(self) -> bytes | None:
        return snapshots.dump((self.env, self.ended, self.waiting_reset))

    def restore(self, snapshot: bytes) -> None:
        saved = snapshots.load(snapshot)
        self.close()
        self.env, self.ended, self.waiting_reset = saved


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One environment's part of a vector `info`, in which `_key` says who reported `key`."""
    return {
        key: values[index]
        for key, values in info.items()
        if isinstance(values, np.ndarray) and values.ndim and (f"_{key}" not in info or info[f"_{key}"][index])
    }


class SingleView(gymnasium.Env):
    """The first environment of a vector one, for a user's own loop."""

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space

    def _first(self, observations: Any) -> Any:
        return next(iter(gymnasium.vector.utils.iterate(self.env.observation_space, observations)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self.env.reset(seed=seed, options=options)
        return self._first(observations), _info_of(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, reward, terminated, truncated, info = self.env.step(np.array([action] * self.env.num_envs))
        ended = terminated[0] or truncated[0]
        observation = info["final_obs"][0] if ended and "final_obs" in info else self._first(observations)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), _info_of(info, 0)

    def close(self) -> None:
        self.env.close()
