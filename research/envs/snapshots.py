"""Simulator state for an exact resume. These are the project's only pickles."""

import io
import pickle
from typing import Any

import cloudpickle
from gymnasium.utils import EzPickle


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # EzPickle keeps only the constructor's arguments, so it would silently give a fresh simulator.
        if not isinstance(value, EzPickle):
            return super().reducer_override(value)
        if not any(base.__name__ == "MujocoEnv" for base in type(value).__mro__):
            raise pickle.PicklingError(f"{type(value).__name__} does not pickle its state")
        state = {name: item for name, item in vars(value).items() if name != "mujoco_renderer"}
        return _rebuild_mujoco, (type(value), state)


def _rebuild_mujoco(kind: type, state: dict[str, Any]) -> Any:
    env = kind(*state["_ezpickle_args"], **state["_ezpickle_kwargs"])
    vars(env).update(state)  # the whole of MjData: positions and velocities alone diverge on Ant and Humanoid
    env.mujoco_renderer.model, env.mujoco_renderer.data = env.model, env.data
    return env


def dump(simulators: Any) -> bytes | None:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(simulators)
    except Exception:  # sockets, locks and C++ objects each refuse in a way of their own
        return None
    return buffer.getvalue()


def load(snapshot: bytes) -> Any:
    try:
        return pickle.loads(snapshot)
    except Exception as error:  # as after an upgrade that moved a simulator's class
        raise pickle.UnpicklingError(str(error)) from error
