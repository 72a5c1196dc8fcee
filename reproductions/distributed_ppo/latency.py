"""A stand-in for a slow simulator. It sleeps, so two cores can host 64 actors; it says nothing about real compute."""

import time

import gymnasium
import numpy as np


class Latency(gymnasium.Wrapper):
    """Each episode draws its cost for a step from a log-normal distribution, as scenes differ in cost to render."""

    def __init__(self, env: gymnasium.Env, mean_seconds: float = 0.003, log_spread: float = 0.7) -> None:
        super().__init__(env)
        self.mean_seconds, self.log_spread = mean_seconds, log_spread
        self.generator = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator = np.random.default_rng([seed, 1])
        self.seconds = self.mean_seconds * self.generator.lognormal(-(self.log_spread**2) / 2, self.log_spread)
        return super().reset(seed=seed, options=options)

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)
