"""DQN, PPO and SAC, compiled, beside the fastest peers and beside a user's subclass. Every side has one core."""

from collections.abc import Iterator
from typing import Any

from measuring import compile_row, turns_row
from turns import THIS_CHECKOUT, Side, take_turns

DQN, PPO, SAC = "DQN on CartPole", "PPO on HalfCheetah", "SAC on HalfCheetah"
SBX, RLTOOLS, OURS, SUBCLASS = "SBX", "RLtools", "ours", "a user's subclass"
SHORTCUTS = ["plain_loop", "update", "sampling", "acting"]
# A peer skips its network when it explores, so each side holds ε at the mean of a whole run of dqn/cartpole.
MEAN_EPSILON = 0.29
ONE_PPO_ROUND = 2000  # our turn ends with a round, whose 2,048 rows include each episode's first observation
DQN_SETTINGS = {"model.loss": "huber", "model.epsilon_start": MEAN_EPSILON, "model.epsilon_end": MEAN_EPSILON}


def our_side(config: str, overrides: dict[str, Any], steps: int, smoke: bool) -> Side:
    if smoke:
        return Side("our_sides.steps_of", (config, overrides | {"steps": 2 * steps + 200}, steps, []))
    return Side("our_sides.steps_of", (config, overrides, steps, SHORTCUTS))


def _rows(work: str, sides: dict[str, Side], targets: dict[str, float | None], turns: int) -> Iterator[dict]:
    taken = take_turns(sides, cores=1, turns=turns)
    for peer, target in targets.items():
        library = taken[peer][-1].note.partition(",")[0] if peer == RLTOOLS else ""
        yield turns_row(work, taken[OURS], taken[peer], peer, target, remark=library)
    if SUBCLASS in taken:
        yield turns_row(f"{work}, {SUBCLASS}", taken[SUBCLASS], taken[OURS], "the shipped class", 0.9)
    for name, own in taken.items():
        yield compile_row(work, name, own)


def dqn(tier: str, smoke: bool) -> Iterator[dict]:
    steps, turns = (100, 1) if smoke else (2000, 15)
    sides = {
        SUBCLASS: our_side("dqn/cartpole", DQN_SETTINGS | {"model": "users_methods.MyDQN"}, steps, smoke),
        OURS: our_side("dqn/cartpole", DQN_SETTINGS, steps, smoke),
        SBX: Side("peer_sbx.dqn", (steps, MEAN_EPSILON)),
    }
    return _rows(DQN, sides, {SBX: 2.5}, turns)


def ppo(tier: str, smoke: bool) -> Iterator[dict]:
    steps, turns = 2048, 1 if smoke else 9
    sides = {
        SUBCLASS: our_side("ppo/mujoco", {"model": "users_methods.MyPPO"}, ONE_PPO_ROUND, smoke),
        OURS: our_side("ppo/mujoco", {}, ONE_PPO_ROUND, smoke),
        RLTOOLS: Side("peer_rltools.ppo", (steps,), THIS_CHECKOUT),
        SBX: Side("peer_sbx.ppo", (steps,)),
    }
    return _rows(PPO, sides, {RLTOOLS: 1.2, SBX: None}, turns)


def sac(tier: str, smoke: bool) -> Iterator[dict]:
    steps, turns = (10, 1) if smoke else (80, 9)
    sides = {
        SBX: Side("peer_sbx.sac", (steps,)),
        OURS: our_side("sac/mujoco", {}, steps, smoke),
        RLTOOLS: Side("peer_rltools.sac", (steps,), THIS_CHECKOUT),
    }
    return _rows(SAC, sides, {SBX: 1.25, RLTOOLS: None}, turns)
