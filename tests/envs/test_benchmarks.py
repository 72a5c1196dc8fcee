"""Benchmarks that run by their ids alone."""

import sys

import gymnasium
import numpy as np
import pytest

from research import cli
from research.core.errors import InputError
from research.envs import EnvConfig, make_envs, make_single, snapshots
from support import summary, table


def cues(env, seed=None):
    return [env.reset(seed=seed)[0][2], *(env.reset()[0][2] for _ in range(30))]


def test_bsuite_pays_for_the_cue_after_30_steps():
    env = make_single(EnvConfig("bsuite/memory_len/15"))
    for is_right in (True, False):
        answer = (env.reset()[0][2] > 0) == is_right
        assert [env.step(answer)[1:4] for _ in range(31)] == [(0, False, False)] * 30 + [
            (2 * is_right - 1, True, False)
        ]


def test_bsuite_follows_its_seed_and_continues_from_a_snapshot():
    env = make_single(EnvConfig("bsuite/memory_len/15"))
    assert cues(env, seed=1) == cues(env, seed=1) != cues(env, seed=2)
    twin = snapshots.load(snapshots.dump(env))
    assert cues(env) == cues(twin)


def test_the_sign_of_popgyms_reward_counts_right_and_wrong_answers():
    env = make_single(EnvConfig("popgym-RepeatPreviousEasy-v0", wrappers=["research.envs.benchmarks.RewardSign"]))
    cards = [env.reset(seed=0)[0]]
    rewards = []
    for error in (0, 0, 0, 0, 1):  # nothing is paid until four cards have been dealt
        card, reward, *_ = env.step((cards[-4:][0] + error) % 4)
        cards.append(card)
        rewards.append(reward)
    assert rewards == [0, 0, 0, 1, -1]


def test_an_unknown_setting_of_bsuite_names_the_nearest():
    with pytest.raises(InputError, match="The nearest is 'bsuite/memory_len/15'"):
        make_single(EnvConfig("bsuite/memory_length/15"))


def test_minatars_two_sets_of_actions_are_not_called_old_and_new(recwarn):
    assert [make_single(EnvConfig(f"MinAtar/Breakout-v{each}")).action_space.n for each in (0, 1)] == [6, 3]
    assert [str(each.message) for each in recwarn if "out of date" in str(each.message)] == []


def test_minigrids_codes_become_planes_and_its_mission_categories():
    env = make_single(EnvConfig("MiniGrid-Fetch-5x5-N2-v0"))
    missions = set()
    for seed in range(30):
        observation, raw = env.reset(seed=seed)[0], env.unwrapped.gen_obs()
        planes = np.split(observation["image"], [11, 17], axis=-1)
        np.testing.assert_array_equal(np.stack([each.argmax(-1) for each in planes], -1), raw["image"])
        assert (observation["image"].sum(-1) == 3).all()
        missions.add((raw["mission"], tuple(observation["mission"])))
    assert len(missions) == len(dict(missions)) == len({numbers for _, numbers in missions}) > 10
    (entry,) = make_envs(EnvConfig("MiniGrid-Empty-5x5-v0"), 1).codec.spec["observation"].values()
    assert (entry["shape"], entry["scale"]) == ([20, 7, 7], 1)


def test_minigrids_own_wrappers_get_its_own_observations():
    env = make_single(EnvConfig("minigrid:MiniGrid-Empty-5x5-v0", wrappers=["minigrid.wrappers.ImgObsWrapper"]))
    assert env.reset()[0].shape == (7, 7, 3)


@pytest.mark.parametrize(
    ("env_id", "actions", "is_success"),
    [("MiniGrid-Empty-5x5-v0", [2, 2, 1, 2, 2], True), ("MiniGrid-DistShift1-v0", [2, 2], False)],
)
def test_a_mission_succeeds_at_the_goal_and_not_in_lava(env_id, actions, is_success):
    env = make_single(EnvConfig(env_id))
    env.reset(seed=0)
    *_, terminated, _, info = [env.step(action) for action in actions][-1]
    assert (terminated, info["is_success"]) == (True, is_success)


def test_a_maze_succeeds_if_any_step_was_at_the_goal():
    env = make_single(EnvConfig("PointMaze_UMaze-v3"))
    start, shown = env.reset(seed=0)[0]["achieved_goal"], []
    for distance in (0.46, 0.44, 0.46):
        env.unwrapped.goal = start + np.array([distance, 0])
        _, reward, *_, info = env.step(np.zeros(2))
        shown.append((reward, info["is_success"]))
    assert shown == [(0, False), (1, True), (0, True)]
    env.reset()
    assert not env.step(np.zeros(2))[4]["is_success"]


@pytest.mark.slow
@pytest.mark.parametrize("config", ["r2d2/bsuite", "r2d2/popgym", "ppo/minigrid", "ppo/maze"])
def test_each_config_trains(config):
    few = ["--data.num_envs", "2", "--data.round_steps", "80", "--model.batch_size", "16", "--eval-episodes", "2"]
    few += ["--data.updates_per_step", "0.01"] if "r2d2" in config else ["--model.epochs", "1"]
    assert cli.main(["fit", config, "--steps", "640", *few, "--out", "run"]) == 0
    assert summary("run")["updates"] > 0
    assert {bool(row["is_success"]) for row in table("run/episodes.csv")} == {"ppo" in config}


@pytest.mark.parametrize(
    ("env_id", "nearest"),
    [
        ("Minigrid-Empty-5x5-v0", "MiniGrid-Empty-5x5-v0"),
        ("MinAtar/Breakot-v0", "MinAtar/Breakout-v0"),
        ("Pong-v5", "ALE/Pong-v5"),
        ("MinAtar/Pong-v0", None),
        ("Breakout-MinAtar", None),
        ("jax/SpaceInvaders-v5", None),
    ],
)
def test_an_unknown_id_is_never_taken_for_another_benchmarks(env_id, nearest):
    with pytest.raises(InputError, match="module:Id") as caught:
        make_single(EnvConfig(env_id))
    assert str(caught.value).splitlines()[0].partition("'.")[2] == (f" The nearest is {nearest!r}." if nearest else "")


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("bsuite/catch/0", "bsuite.bsuite", "bsuite"),
        ("MinAtar/Freeway-v0", "minatar.gym", "minatar"),
        ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
        ("popgym-AutoencodeEasy-v0", "popgym", "memory"),
        ("AntMaze_UMaze-v5", "gymnasium_robotics", "mazes"),
    ],
)
def test_a_missing_extra_is_named(env_id, module, extra, monkeypatch):
    monkeypatch.setattr(gymnasium, "registry", {})
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install '.\[{extra}\]'"):
        make_single(EnvConfig(env_id))
