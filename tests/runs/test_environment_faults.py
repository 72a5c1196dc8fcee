"""An environment's own mistakes are named, as are a full disk and too little memory."""

import errno
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tasks
from research.cli import main
from research.core.errors import InputError
from research.envs import checks
from research.envs.batched import LoopEnvs
from research.envs.spaces import Codec
from research.runs import fit as fitting
from research.runs.recorder import Recorder
from support import summary, tiny_arguments

PIXELS = spaces.Box(0, 255, (6, 8, 3), np.uint8)


@pytest.fixture(autouse=True)
def every_warning():
    checks.warn_once.cache_clear()


def fit(**settings):
    return main(tiny_arguments("dqn", "run", **{"env": "task.Task", "steps": 20, "trainer__logger": False} | settings))


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (PIXELS, np.full((6, 8, 3), 0.5), "uint8 cannot hold"),
        (PIXELS, np.full((6, 8, 3), 300), "uint8 cannot hold"),
        (PIXELS, np.zeros((3, 6, 8), np.uint8), r"shape \(3, 6, 8\), but its space has \(6, 8, 3\)"),
        (spaces.Box(0, 1, (2,)), np.zeros(3), r"shape \(3,\)"),
        (spaces.Discrete(3), 3, "not among its space's classes"),
        (spaces.Discrete(3), 0.5, "not among its space's classes"),
        (spaces.Dict(arm=spaces.Discrete(2)), {"leg": 0}, "observation arm is missing"),
    ],
)
def test_an_observation_that_its_space_would_garble_is_refused(space, observation, expected):
    with pytest.raises(InputError, match=expected):
        checks.check_row(Codec(space, spaces.Discrete(2), 1, False), observation, {})


@pytest.mark.parametrize(
    ("space", "observation"),
    [(PIXELS, np.full((6, 8, 3), 7.0)), (spaces.Box(0, 1, (2,)), [[5, 6]]), (spaces.Discrete(3, start=-1), -1)],
)
def test_one_that_loses_nothing_is_not(space, observation):
    assert checks.check_row(Codec(space, spaces.Discrete(2), 1, False), observation, {}) is None


@pytest.mark.parametrize(
    ("change", "status", "expected"),
    [
        (("False, {}", "False, {'action_mask': np.array([1, 0])}"), 2, "step() gives an action_mask, but reset() does"),
        (("Box(-1, 1, (2,))", "Box(-1, 1, (3,))"), 2, "has the shape (2,), but its space has (3,)"),
        (("REWARD = 1.0", "REWARD = np.ones(2)"), 2, "The reward must be one number"),
        (("self.time += 1", "__import__('sys').exit()"), 1, "raised SystemExit: no message (task.py"),
        (("REWARD = 1.0", "__import__('sys').exit()"), 1, "ended it early"),
        (('np.zeros(2, "f"), {}', 'np.zeros(2, "f")'), 2, "reset() must return (observation, info)"),
        (("5, False, {}", "5, {}"), 2, "truncated, info), as in Gymnasium, but gave 4 values"),
    ],
)
def test_a_mistake_is_named(change, status, expected, write, capsys):
    write(change=change)
    assert fit() == status
    assert expected in capsys.readouterr().err


def test_a_reward_and_flags_of_shape_1_are_taken(write):
    write(change=("REWARD, self.time == 5", "np.full(1, 2.0), np.array([self.time == 5])"))
    assert fit() == 0
    assert summary("run")["score"] == 10


def test_an_info_key_cannot_replace_the_return(write, caplog):
    write(change=("False, {}", "False, {'return': 99}"))
    assert fit(data__env__info_keys=["return"]) == 0
    assert summary("run")["score"] == 5
    assert "info['return'] is not recorded" in caplog.text


@pytest.mark.parametrize(("stuck_at", "is_named"), [(3, True), (5, False)])
def test_a_mask_that_allows_nothing_is_named_unless_the_episode_has_ended(stuck_at, is_named, write, caplog):
    write(change=("{}", f"{{'action_mask': np.full(2, self.time != {stuck_at})}}"))
    assert fit() == 0
    assert ("allows no action" in caplog.text) == is_named


def test_a_class_takes_a_time_limit_as_a_registered_id_does(write):
    write(change=("self.time == 5", "False"))
    assert fit(data__env__kwargs={"max_episode_steps": 4}) == 0
    assert summary("run")["score"] == 4


def test_running_statistics_are_named_and_cannot_give_the_score(capsys, caplog):
    assert LoopEnvs([gymnasium.wrappers.NormalizeReward(tasks.Counter())], 1).normaliser is None
    assert "not in the task's own units" in caplog.text
    wrappers = ["gymnasium.wrappers.NormalizeObservation", "tasks.Triple"]
    assert fit(env="tasks:Counter", data__env__wrappers=wrappers, score__source="evaluation") == 2
    assert "evaluation lacks NormalizeObservation's statistics" in capsys.readouterr().err


def test_an_exit_from_any_code_fails_the_run(monkeypatch):
    monkeypatch.setattr(Recorder, "on_round_end", lambda *arguments: sys.exit())
    assert (fit(env="tasks:Counter"), summary("run")["status"]) == (1, "failed")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "no room to write"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "Out of memory"),
    ],
)
def test_a_full_disk_or_memory_at_the_start_gives_a_message(error, expected, monkeypatch, capsys):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(fitting, "build_method", fail)
    assert fit(env="tasks:Counter") == 1
    assert expected in capsys.readouterr().err
