"""Benchmarks from extras: known by their ids before their packages are imported, and set up as their papers do."""

import difflib
import re
from typing import SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from research.core.errors import InputError, import_extra
from research.envs.goals import CategoricalGrid, MazeSuccess, MissionSuccess


class RewardSign(gymnasium.RewardWrapper):
    """Pays −1, 0 or 1. POPGym divides rewards by an episode's length, and a large step size drowns such values."""

    def reward(self, reward: SupportsFloat) -> float:
        return float(np.sign(float(reward)))


def register(env_id: str) -> None:
    """Add the benchmark that this id belongs to, if any, to Gymnasium's registry."""
    name = env_id.lower()  # so that an id in the wrong case is told the right one
    if name.startswith("popgym-"):
        import_extra("popgym", "memory")
    elif name.startswith("minigrid-"):
        import_extra("minigrid", "minigrid")
    elif name.startswith(("pointmaze_", "antmaze_")):
        import_extra("gymnasium_robotics", "mazes")
    elif name.startswith("minatar/") and "MinAtar/Breakout-v0" not in gymnasium.registry:
        import_extra("minatar.gym", "minatar").register_envs()


def prepared(env: gymnasium.Env, registered: EnvSpec, has_wrappers: bool) -> gymnasium.Env:
    """MiniGrid's own wrappers need its own observations, so a config that names any wrapper gets those."""
    entry_point = str(registered.entry_point)
    if entry_point.startswith("gymnasium_robotics.envs.maze.") and not registered.additional_wrappers:
        return MazeSuccess(env)
    if entry_point.startswith("minigrid.envs") and not entry_point.startswith("minigrid.envs.babyai"):
        return MissionSuccess(env if has_wrappers or registered.additional_wrappers else CategoricalGrid(env))
    return env


def unknown_id(env_id: str) -> InputError:
    """It suggests only an id that is close, and whose first word, which names its benchmark, is close too."""

    def close_to(word: str, choices: list[str]) -> list[str]:
        return difflib.get_close_matches(word, choices, cutoff=0.8)

    def first_word(name: str) -> str:
        return re.split(r"[^a-z]", name.lower())[0]

    ours = {each.lower(): each for each in gymnasium.registry if close_to(first_word(env_id), [first_word(each)])}
    nearest = [each for each in gymnasium.registry if each.endswith(f"/{env_id}")]  # only its namespace is missing
    nearest += [ours[each] for each in close_to(env_id.lower(), list(ours))]
    suggestion = f" The nearest is {nearest[0]!r}." if nearest else ""
    return InputError(
        f"Unknown environment {env_id!r}.{suggestion}\n"
        f"If a package or a file of yours registers it, write module:Id, as in my_tasks:{env_id}."
    )
