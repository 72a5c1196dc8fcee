"""Datasets for a method that needs one: recorded on the spot, from a probe task or the config's environment."""

import contextlib
from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np

from research.envs import EnvConfig, make_single
from research.envs.probes import Answer
from research.replay import Dataset, Mix, Sampler
from research.replay.offline import Offline

STEPS = 1_000


def offline_parts(sampler: Sampler) -> list[Offline]:
    if isinstance(sampler, Mix):
        return [each for part in sampler.parts.values() for each in offline_parts(part)]
    return [sampler] if isinstance(sampler, Offline) else []


def recorded_from(env: EnvConfig, right_share: float = 0.0) -> dict[str, Any]:
    """The changes to a config that give it such a dataset. They are plain data, so other ranks can follow them."""
    recipe = {"class_path": f"{__name__}.record", "init_args": {"env": asdict(env), "right_share": right_share}}
    return {"data.dataset": recipe, "data.dataset_options": None, "data.val_dataset": None, "data.val_fraction": 0.0}


def record(env: dict[str, Any], right_share: float, steps: int = STEPS) -> Dataset:
    """Random actions, but for `right_share` of the answers to a probe's cues."""
    from research.datasets.trajectories import from_episodes

    with contextlib.closing(make_single(EnvConfig(**env))) as task:
        task.action_space.seed(0)
        episodes: list[dict[str, list[Any]]] = []
        generator = np.random.default_rng(0)
        while steps > 0:
            answers = generator.random() < right_share
            episodes.append(_play(task, None if episodes else 0, answers))
            steps -= len(episodes[-1]["actions"])
        stacked = [{name: _stack(values) for name, values in episode.items()} for episode in episodes]
        return from_episodes(stacked, task.observation_space, task.action_space)


def _play(task: gymnasium.Env, seed: int | None, answers: bool) -> dict[str, list[Any]]:
    observations, rewards, terminated, truncated = [task.reset(seed=seed)[0]], [], False, False
    actions: list[Any] = []
    while not (terminated or truncated or len(actions) == STEPS):
        probe = task.unwrapped
        actions.append(_right_answer(probe) if answers and isinstance(probe, Answer) else task.action_space.sample())
        observation, reward, terminated, truncated, _ = task.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    before = [False] * (len(actions) - 1)
    ends = {"terminations": [*before, terminated], "truncations": [*before, not terminated]}
    return {"observations": observations, "actions": actions, "rewards": rewards, **ends}


def _right_answer(probe: Answer) -> Any:
    corner = np.array(divmod(probe.cue, 2), np.float32) - 0.5
    return {"discrete": probe.cue, "multi_discrete": np.array([probe.cue, probe.cue % 2])}.get(probe.actions, corner)


def _stack(values: list[Any]) -> Any:
    """Along time, within each part of a Dict or Tuple observation."""
    if isinstance(values[0], dict):
        return {key: _stack([each[key] for each in values]) for key in values[0]}
    return (
        tuple(_stack(list(part)) for part in zip(*values, strict=True))
        if isinstance(values[0], tuple)
        else np.array(values)
    )
