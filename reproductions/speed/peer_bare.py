"""Plain PyTorch and Gymnasium, with nothing of this project's, no logs and no checkpoints.

Each function takes the agent steps to run and returns agent steps a second.
"""

import copy
import itertools
import random
import time

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.nn import functional


def _mlp(*widths, activation=nn.ReLU):
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def _step(optimizer, loss, max_norm=None):
    optimizer.zero_grad()
    loss.backward()
    if max_norm:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm)
    optimizer.step()


def _transitions(env, act, steps):
    """Each is one float32 vector: the observation, action, reward, termination, ending and next observation."""
    observation = env.reset(seed=0)[0].astype(np.float32)
    for _ in range(steps):
        with torch.no_grad():
            action = act(torch.from_numpy(observation))
        following, reward, terminated, truncated, _ = env.step(action)
        outcome = (reward, terminated, terminated or truncated)
        yield np.concatenate([observation, np.atleast_1d(action), outcome, following], dtype=np.float32)
        observation = (env.reset()[0] if terminated or truncated else following).astype(np.float32)


def _columns(rows, observations, actions):
    return torch.from_numpy(rows).split([observations, actions, 1, 1, 1, observations], 1)


def dqn(steps):
    torch.set_num_threads(1)
    env, online, replay = gymnasium.make("CartPole-v1"), _mlp(4, 120, 84, 2), np.zeros((10_000, 12), np.float32)
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 2.5e-4, fused=True)
    epsilons = iter(np.interp(range(steps), [0, steps / 2], [1, 0.05]).tolist())

    def act(observation):
        return random.randrange(2) if random.random() < next(epsilons) else int(online(observation).argmax())

    started = time.perf_counter()
    for step, transition in enumerate(_transitions(env, act, steps)):
        replay[step % len(replay)] = transition
        if step > steps // 50 and step % 10 == 0:
            drawn = replay[np.random.randint(min(step, len(replay)), size=128)]
            observation, action, reward, terminated, _, following = _columns(drawn, 4, 1)
            with torch.no_grad():
                wanted = reward + 0.99 * (1 - terminated) * target(following).amax(1, keepdim=True)
            _step(optimizer, functional.huber_loss(online(observation).gather(1, action.long()), wanted), 10)
        if step % 500 == 0:
            target.load_state_dict(online.state_dict())
    return steps / (time.perf_counter() - started)


def ppo(steps):
    torch.set_num_threads(1)
    wrappers = gymnasium.wrappers
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(wrappers.ClipAction(gymnasium.make("HalfCheetah-v5"))))
    actor, critic = (_mlp(17, 64, 64, outputs, activation=nn.Tanh) for outputs in (6, 1))
    log_std = nn.Parameter(torch.zeros(6))
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], 3e-4, eps=1e-5, fused=True)

    def log_prob(observation, action):
        return (-0.5 * ((action - actor(observation)) / log_std.exp()).square() - log_std).sum(1, keepdim=True)

    started = time.perf_counter()
    stream = _transitions(env, lambda observation: (actor(observation) + log_std.exp() * torch.randn(6)).numpy(), steps)
    for _ in range(steps // 2048):
        rows = np.array(list(itertools.islice(stream, 2048)))
        observation, action, reward, terminated, ended, following = _columns(rows, 17, 6)
        with torch.no_grad():
            old_log_prob, old_value = log_prob(observation, action), critic(observation)
            advantage = reward + 0.99 * (1 - terminated) * critic(following) - old_value
        sums, decays = advantage.numpy(), 0.99 * 0.95 * (1 - ended.numpy())
        for t in reversed(range(2047)):
            sums[t] += decays[t] * sums[t + 1]
        for chosen in (each for _ in range(10) for each in torch.randperm(2048).split(64)):
            seen, gain, before = observation[chosen], advantage[chosen], old_value[chosen]
            ratio, value = (log_prob(seen, action[chosen]) - old_log_prob[chosen]).exp(), critic(seen) - before
            error = torch.maximum((value - gain).square(), (value.clamp(-0.2, 0.2) - gain).square())
            gain = (gain - gain.mean()) / (gain.std() + 1e-8)
            _step(optimizer, (0.25 * error - torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain)).mean(), 0.5)
    return steps / (time.perf_counter() - started)


def sac(steps):
    torch.set_num_threads(2)
    env, actor, replay = gymnasium.make("HalfCheetah-v5"), _mlp(17, 256, 256, 12), np.zeros((steps, 43), np.float32)
    critics = nn.ModuleList(_mlp(23, 256, 256, 1) for _ in range(2))
    targets, log_temperature = copy.deepcopy(critics).requires_grad_(False), nn.Parameter(torch.zeros(()))
    critic_optimizer, actor_optimizer = (
        torch.optim.Adam(each, 3e-4, fused=True)
        for each in (critics.parameters(), [*actor.parameters(), log_temperature])
    )

    def sample(observation):
        mean, log_std = actor(observation).chunk(2, -1)
        noise, log_std = torch.randn_like(mean), log_std.clamp(-20, 2)
        action = (mean + log_std.exp() * noise).tanh()
        return action, -(0.5 * noise.square() + 0.919 + log_std + (1 + 1e-6 - action.square()).log()).sum(-1, True)

    def values(networks, observation, action):
        return torch.stack([each(torch.cat([observation, action], 1)) for each in networks])

    started = time.perf_counter()
    for step, transition in enumerate(_transitions(env, lambda observation: sample(observation)[0].numpy(), steps)):
        replay[step] = transition
        drawn = replay[np.random.randint(step + 1, size=256)]
        observation, action, reward, terminated, _, following = _columns(drawn, 17, 6)
        with torch.no_grad():
            temperature, (next_action, log_prob) = log_temperature.exp(), sample(following)
            soft_value = values(targets, following, next_action).amin(0) - temperature * log_prob
            wanted = reward + 0.99 * (1 - terminated) * soft_value
        _step(critic_optimizer, (values(critics.requires_grad_(True), observation, action) - wanted).square().mean())
        action, log_prob = sample(observation)
        loss = temperature * log_prob - values(critics.requires_grad_(False), observation, action).amin(0)
        _step(actor_optimizer, (loss - log_temperature * (log_prob.detach() - 6)).mean())
        torch._foreach_lerp_(list(targets.parameters()), list(critics.parameters()), 0.005)
    return steps / (time.perf_counter() - started)
