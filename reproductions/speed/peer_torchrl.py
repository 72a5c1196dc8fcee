"""TorchRL's collector, replay and losses, in the loop that its own examples use.

Each function takes the agent steps to time and returns agent steps a second. On a GPU, acting and the update are
compiled and captured as CUDA graphs, after `untimed` steps in which that happens.
"""

import time

import torch
from tensordict.nn import AddStateIndependentNormalScale, CudaGraphModule, NormalParamExtractor
from tensordict.nn import TensorDictModule as Module
from tensordict.nn import TensorDictSequential as Chain
from torch import nn
from torchrl import envs, modules, objectives
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SamplerWithoutReplacement, TensorDictReplayBuffer

QUICKEST = {"trust_policy": True, "auto_register_policy_transforms": False, "return_same_td": True}


def _env(name, device, *transforms):
    return envs.TransformedEnv(envs.GymEnv(name, device=device), envs.Compose(*transforms))


def _accelerated(update, device):
    if device == "cpu":
        return update
    return CudaGraphModule(torch.compile(update), in_keys=[], out_keys=[], warmup=5)


def _speed(env, policy, learn, round_steps, steps, device, untimed):
    """`learn` takes a round's rows, and the steps so far."""
    options = {} if device == "cpu" else {"compile_policy": {"mode": "default"}, "cudagraph_policy": {"warmup": 10}}
    collector = Collector(env, policy, frames_per_batch=round_steps, device=device, **QUICKEST, **options)
    done, before, started = 0, 0, time.perf_counter()
    for rows in collector:
        done += round_steps
        learn(rows, done)
        if done <= untimed:
            started, before = time.perf_counter(), done
        if done >= untimed + steps:
            break
    seconds = time.perf_counter() - started
    collector.shutdown()
    return (done - before) / seconds


def _replay(capacity, batch_size, device, **options):
    return TensorDictReplayBuffer(storage=LazyTensorStorage(capacity, device=device), batch_size=batch_size, **options)


def dqn(steps):
    torch.set_num_threads(1)
    env = _env("CartPole-v1", "cpu")
    network = modules.QValueActor(
        modules.MLP(4, 2, num_cells=[120, 84], activation_class=nn.ReLU), spec=env.action_spec
    )
    explore = modules.EGreedyModule(env.action_spec, eps_end=0.05, annealing_num_steps=steps // 2)
    loss = objectives.DQNLoss(network, loss_function="smooth_l1", action_space=env.action_spec)
    target = objectives.HardUpdate(loss, value_network_update_interval=50)
    optimizer, replay = torch.optim.Adam(loss.parameters(), 2.5e-4, fused=True), _replay(10_000, 128, "cpu")

    def learn(rows, done):
        replay.extend(rows)
        explore.step(len(rows))
        if done > steps // 50:
            optimizer.zero_grad()
            loss(replay.sample())["loss"].backward()
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 10)
            optimizer.step()
            target.step()

    return _speed(env, Chain(network, explore), learn, 10, steps, "cpu", 0)


def ppo(steps, device="cpu", untimed=0):
    torch.set_num_threads(1)
    normalisers = (envs.VecNormV2(["observation"]), envs.ClipTransform(["observation"], low=-10, high=10))
    env = _env("HalfCheetah-v5", device, envs.DoubleToFloat(), *normalisers)
    layers = {"num_cells": [64, 64], "activation_class": nn.Tanh}
    network = nn.Sequential(modules.MLP(17, 6, **layers), AddStateIndependentNormalScale(6)).to(device)
    actor = modules.ProbabilisticActor(
        Module(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=modules.IndependentNormal,
        return_log_prob=True,
        default_interaction_type=envs.ExplorationType.RANDOM,
    )
    critic = modules.ValueOperator(modules.MLP(17, 1, **layers).to(device), ["observation"])
    advantages = objectives.value.GAE(gamma=0.99, lmbda=0.95, value_network=critic, device=device)
    loss = objectives.ClipPPOLoss(
        actor, critic, entropy_bonus=False, loss_critic_type="l2", normalize_advantage=True, clip_value=0.2
    )
    parameters = list(loss.parameters())
    optimizer = torch.optim.Adam(parameters, 3e-4, eps=1e-5, fused=True, capturable=device != "cpu")
    rollout = _replay(2048, 64, device, sampler=SamplerWithoutReplacement())

    def update(batch):
        terms = loss(batch)
        optimizer.zero_grad()
        (terms["loss_objective"] + terms["loss_critic"]).backward()
        nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()
        return terms.detach()

    update = _accelerated(update, device)

    def learn(rows, done):
        with torch.no_grad():
            rollout.extend(advantages(rows))
        for _ in range(10):
            for batch in rollout:
                update(batch)

    return _speed(env, actor, learn, 2048, steps, device, untimed)


def sac(steps, device="cpu", untimed=2):
    torch.set_num_threads(2)
    env = _env("HalfCheetah-v5", device, envs.DoubleToFloat())
    layers = {"num_cells": [256, 256], "activation_class": nn.ReLU}
    network = nn.Sequential(modules.MLP(17, 12, **layers), NormalParamExtractor()).to(device)
    actor = modules.ProbabilisticActor(
        Module(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        spec=env.action_spec,
        distribution_class=modules.TanhNormal,
        default_interaction_type=envs.ExplorationType.RANDOM,
    )
    critic = modules.ValueOperator(modules.MLP(23, 1, **layers).to(device), ["observation", "action"])
    loss = objectives.SACLoss(actor, critic, loss_function="l2")
    target, replay = objectives.SoftUpdate(loss, tau=0.005), _replay(1_000_000, 256, device)
    optimizer = torch.optim.Adam(loss.parameters(), 3e-4, fused=True, capturable=device != "cpu")

    def update(batch):
        terms = loss(batch)
        optimizer.zero_grad()
        (terms["loss_actor"] + terms["loss_qvalue"] + terms["loss_alpha"]).backward()
        optimizer.step()
        target.step()
        return terms.detach()

    update = _accelerated(update, device)

    def learn(rows, done):
        replay.extend(rows)
        update(replay.sample())

    return _speed(env, actor, learn, 1, steps, device, untimed)
