"""The data that each tier learns from. What already exists is kept."""

import math

import gymnasium
import numpy as np

from research.cli import main
from research.core.errors import InputError, RunError, import_extra
from research.datasets.trajectories.recording import play, record
from research.envs.maze import PointMaze


def swing_up(observation):
    """Pump energy into the pendulum, and catch it near the top."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.array([np.clip(-10 * math.atan2(sine, cosine) - 2 * speed, -2, 2)], np.float32)
    missing_energy = 15 * (1 - cosine) - speed**2 / 2
    return np.array([np.clip(missing_energy * speed, -2, 2)], np.float32)


def _record_once(policy, env, path, **settings):
    try:
        if not path.exists():
            record(policy, env, path, **settings)
    except InputError:
        if not path.exists():  # or another job of an array came first, with the same episodes
            raise


def record_demonstrations(folder):
    """Plenty of mediocre data for the dense task, and a little narrow data for the sparse one."""
    _record_once(swing_up, gymnasium.make("Pendulum-v1"), folder / "pendulum", episodes=50, noise=1.0)
    maze = PointMaze()
    _record_once(maze.demonstrate, maze, folder / "maze", episodes=10, noise=0.1)


def _research(*arguments):
    if main([str(each) for each in arguments]):
        raise RunError(f"The study's data is not ready: research {arguments[0]} failed.")


def record_small_halfcheetah(folder, smoke):
    """The episodes of a small SAC, which takes two minutes to train on one core."""
    steps, recorded_steps = (20, 100) if smoke else (60_000, 50_000)
    network = ["--model.hidden=[64,64]", "--model.batch_size=128", "--model.learning_rate=1e-3"]
    training = ["--steps", steps, "--data.warmup_fraction=0.05", "--seed=100", "--trainer.accelerator=cpu"]
    if not (folder / "cheetah").exists():
        _research("fit", "sac/mujoco", *network, *training, "--out", folder / "small-sac")
        _research("record", folder / "small-sac", "--out", folder / "cheetah", "--steps", recorded_steps, "--noise=0.1")


def record_halfcheetah(folder, smoke):
    """A half-trained SAC's episodes, and IQL trained on them offline."""
    small = ["--model.hidden=[16]", "--trainer.accelerator=cpu"] if smoke else []
    steps, recorded_steps = (20, 100) if smoke else (100_000, 200_000)
    data = folder / "halfcheetah"
    if not data.exists():
        _research("fit", "sac/mujoco", "--steps", steps, "--seed", 100, "--out", folder / "sac", *small)
        _research("record", folder / "sac", "--out", data, "--steps", recorded_steps, "--noise", 0.1)
    _research("fit", "iql/offline", "--dataset", data, "--steps", steps, "--seed", 100, "--out", folder / "iql", *small)


def record_stand_ins(folder):
    """For --smoke: random steps, in the formats and places of the first dataset of each of the paper's domains."""
    maze = gymnasium.make("research/PointMaze-v0", disable_env_checker=True)
    for name in ("antmaze/umaze-v1", "pen/human-v2"):
        _record_once(maze.unwrapped.demonstrate, maze, folder / "D4RL" / name, episodes=2)
    cheetah = gymnasium.make("HalfCheetah-v5")
    (episode,) = play(lambda _: np.zeros(6), cheetah, episodes=1, steps=50, noise=1.0)
    with import_extra("h5py", "data").File(folder / "halfcheetah_random-v2.hdf5", "w") as file:
        file["observations"], file["next_observations"] = episode["observations"][:-1], episode["observations"][1:]
        file["actions"], file["rewards"] = episode["actions"], episode["rewards"]
        file["terminals"], file["timeouts"] = episode["terminations"], episode["truncations"]
