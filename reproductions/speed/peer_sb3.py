"""Stable-Baselines3 and sb3-contrib. Each function takes the agent steps to time and returns agent steps a second.

They get fused Adam, as we use it, and skip torch's checks of a distribution's arguments. Neither is their default.
"""

import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

FUSED = {"optimizer_kwargs": {"fused": True}}
FUSED_PPO = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}


def _speed(model, steps, threads, untimed=0):
    if threads:
        torch.set_num_threads(threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    if untimed:
        model.learn(untimed)
    started, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=not untimed)
    seconds = time.perf_counter() - started
    model.get_env().close()
    return (model.num_timesteps - before) / seconds


def dqn(steps):
    settings = {"learning_rate": 2.5e-4, "buffer_size": 10_000, "batch_size": 128, "train_freq": 10}
    settings |= {"learning_starts": steps // 50, "target_update_interval": 500, "exploration_fraction": 0.5}
    network = {"net_arch": [120, 84]} | FUSED
    return _speed(DQN("MlpPolicy", "CartPole-v1", policy_kwargs=network, device="cpu", **settings), steps, 1)


def ppo(steps):
    env = VecNormalize(make_vec_env("HalfCheetah-v5"))
    return _speed(PPO("MlpPolicy", env, clip_range_vf=0.2, policy_kwargs=FUSED_PPO, device="cpu"), steps, 1)


def recurrent_ppo(steps):
    network = {"net_arch": []} | FUSED_PPO
    return _speed(RecurrentPPO("MlpLstmPolicy", "CartPole-v1", policy_kwargs=network, device="cpu"), steps, 1)


def sac(steps, critics=2, updates=1):
    settings = {"learning_starts": 0, "gradient_steps": updates, "policy_kwargs": {"n_critics": critics} | FUSED}
    return _speed(SAC("MlpPolicy", "HalfCheetah-v5", device="cpu", **settings), steps, 2, untimed=2)


def atari_ppo(steps):
    env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", 8, vec_env_cls=SubprocVecEnv), 4)
    settings = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "clip_range": 0.1, "clip_range_vf": 0.1}
    return _speed(PPO("CnnPolicy", env, 2.5e-4, ent_coef=0.01, policy_kwargs=FUSED_PPO, **settings), steps, 0)
