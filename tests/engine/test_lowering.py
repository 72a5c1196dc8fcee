import numpy as np
import pytest
import torch

from research.ops.lowering import lower
from research.sources.acting import Acting
from research.sources.base import Placement
from support import TINY, build


def acting(method, streams=3):
    result = Acting(method.policy(explore=True), method.spec, streams, Placement((0,), streams))
    result.row["obs"].normal_()
    result.trace()
    return result


@pytest.mark.parametrize("name", [name for name in TINY if name.startswith(("dqn", "r2d2", "ppo", "sac", "rlpd"))])
def test_small_shipped_policies_act_through_numpy(name):
    assert acting(build(name)[0]).traced is not None


@pytest.mark.parametrize("replace", [False, True])
def test_a_traced_policy_follows_its_weights_and_inputs(replace):
    method = build("r2d2", model__feed_previous=True)[0]
    traced = acting(method)
    for parameter in method.parameters():
        if replace:
            parameter.data = torch.randn_like(parameter)
        else:
            parameter.detach().normal_()
    held = traced.state_dict()
    held["row"] |= {"obs": torch.randn(3, 8), "action": torch.tensor([3, 0, 2]), "reward": torch.randn(3)}
    held["row"]["is_first"] = torch.tensor([False, True, False])
    held["state"] = {name: torch.randn_like(values) for name, values in held["state"].items()}
    traced.load_state_dict(held)
    with traced:
        traced.act()
    expected, found = method.online(held["row"], held["state"]), traced.state_dict()
    assert traced.traced is not None
    torch.testing.assert_close((found["outputs"]["q"], found["next_state"]), expected, rtol=1e-4, atol=1e-4)


def test_a_traced_policy_follows_its_schedule():
    traced = acting(build("dqn", model__epsilon_end=0.0)[0], streams=4000)
    greedy = traced.policy.network(traced.state_dict()["row"]).argmax(-1).numpy()
    for progress, share in [(0.0, 0.5), (0.25, 0.25), (0.9, 0.0)]:
        traced.context["progress"].fill_(progress)
        with traced:
            assert (traced.act() != greedy).mean() == pytest.approx(share, abs=0.03)
    assert traced.traced is not None


def test_a_users_module_is_never_traced():
    assert acting(build("dqn", model__torso="tasks.PretrainedTorso")[0]).traced is None


@pytest.mark.parametrize(
    "function", [lambda x: [x * 2 if x.sum() > 0 else x], lambda x: [x.erf()], lambda x: [x.add_(1)]]
)
def test_what_numpy_cannot_follow_is_refused(function):
    assert lower(function, [torch.ones(2)]) is None


def test_tracing_draws_no_random_number():
    before = torch.get_rng_state(), np.random.get_state()[2]
    assert lower(lambda x: [torch.rand_like(x)], [torch.ones(2)]) is not None
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.random.get_state()[2] == before[1]
