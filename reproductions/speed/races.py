"""Whole training loops, ours and the peer's, at equal networks, batches, update ratios and threads.

Each function takes the agent steps to run and returns agent steps a second. Imports and set-up are not timed. Ours
write their logs and last checkpoint inside the timed span, and the peer's write none.
"""

import tempfile
import time

import numpy as np
import torch

from research.envs import EnvConfig, atari
from research.errors import import_extra
from research.training.config import resolve
from research.training.run import fit

ONE_CPU_THREAD = {"trainer.accelerator": "cpu", "run.threads": 1}


def _ours(config: str, steps: int, overrides: dict) -> float:
    with tempfile.TemporaryDirectory() as out:
        summary = fit(resolve(config, overrides | {"steps": steps}), out)
    return summary["env_steps"] / summary["train_seconds"]


def _theirs(model, steps: int) -> float:
    started = time.perf_counter()
    model.learn(steps)
    seconds = time.perf_counter() - started
    model.get_env().close()
    return model.num_timesteps / seconds


def _peer(module: str = "stable_baselines3", threads: int = 1):
    if threads:
        torch.set_num_threads(threads)
    return import_extra(module, "bench")


def dqn(steps: int) -> float:
    # The peer has no other loss, and cannot leave its clipping out.
    return _ours("dqn/cartpole", steps, ONE_CPU_THREAD | {"model.loss": "huber", "model.max_grad_norm": 10})


def dqn_peer(steps: int) -> float:
    settings = {"learning_rate": 2.5e-4, "buffer_size": 10_000, "batch_size": 128, "train_freq": 10}
    settings |= {"learning_starts": steps // 50, "target_update_interval": 500, "exploration_fraction": 0.5}
    network = {"net_arch": [120, 84]}
    return _theirs(_peer().DQN("MlpPolicy", "CartPole-v1", policy_kwargs=network, device="cpu", **settings), steps)


def ppo(steps: int) -> float:
    return _ours("ppo/mujoco", steps, ONE_CPU_THREAD)


def ppo_peer(steps: int) -> float:
    peer = _peer()
    env = peer.common.vec_env.VecNormalize(_peer("stable_baselines3.common.env_util").make_vec_env("HalfCheetah-v5"))
    return _theirs(peer.PPO("MlpPolicy", env, clip_range_vf=0.2, device="cpu"), steps)


def recurrent_ppo(steps: int) -> float:
    """The peer's defaults: an LSTM of 256 each for the policy and the value. Neither side has further layers."""
    network = {"model.recurrent": True, "model.core_size": 256, "model.hidden": [], "model.sequence_steps": 128}
    settings = {"data.num_envs": 1, "model.epochs": 10, "model.clip_value": False, "model.entropy_weight": 0}
    return _ours("ppo/cartpole", steps, ONE_CPU_THREAD | network | settings)


def recurrent_ppo_peer(steps: int) -> float:
    model = _peer("sb3_contrib").RecurrentPPO(
        "MlpLstmPolicy", "CartPole-v1", policy_kwargs={"net_arch": []}, device="cpu"
    )
    return _theirs(model, steps)


def atari_ppo(steps: int) -> float:
    return _ours("ppo/atari", steps, {})


def atari_ppo_peer(steps: int) -> float:
    peer, tools = _peer(threads=0), _peer("stable_baselines3.common.env_util", threads=0)
    vector = peer.common.vec_env
    env = vector.VecFrameStack(
        tools.make_atari_env("ale_py:PongNoFrameskip-v4", 8, vec_env_cls=vector.SubprocVecEnv), 4
    )
    settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "clip_range": 0.1, "clip_range_vf": 0.1}
    return _theirs(peer.PPO("CnnPolicy", env, 2.5e-4, ent_coef=0.01, **settings), steps)


def _atari_envs(steps: int) -> int:
    return 256 if steps > 10_000 else 4


def asynchronous_atari_ppo(steps: int) -> float:
    envs = _atari_envs(steps)
    actors = {"data.workers": 2, "data.asynchronous": True, "data.actors_share_device": True, "data.num_envs": envs}
    learner = {"data.round_steps": 32, "model.epochs": 1, "model.batch_size": 4 * envs, "model.vtrace": True}
    return _ours("ppo/atari", steps, actors | learner)


def bare_emulator(steps: int) -> float:
    config, envs = EnvConfig("pong", protocol="atari_nature"), _atari_envs(steps)
    env = atari.make_vector(config.id, atari.PROTOCOLS[config.protocol], envs, evaluation=False)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(6, size=(steps // envs, envs))
    started = time.perf_counter()
    for action in actions:
        env.step(action)
    return actions.size / (time.perf_counter() - started)
