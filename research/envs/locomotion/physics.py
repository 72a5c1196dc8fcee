"""Many copies of one robot, each on its own ground, stepped by `mujoco.rollout`."""

import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np
import psutil
from mujoco import rollout

from research.envs.locomotion.robot import CONTROL_SECONDS, Robot
from research.envs.locomotion.terrain import Terrain

START_SECONDS = 1.0  # MuJoCo answers a NaN by resetting, clock included, so a clock that starts here gives it away
DIVERGED_ABOVE = 1e4  # in metres, radians and their rates
ROBOTS_FOR_A_THREAD = 16


class Sensed(NamedTuple):
    """Means over a control step."""

    forces: np.ndarray  # [N, geoms, 3]
    soles: np.ndarray  # [N, feet, 3]
    torques: np.ndarray  # [N, joints]
    diverged: np.ndarray  # [N]


class Physics:
    """`state` is all that a step depends on: there is no warm start, so results do not vary with the threads.

    Args:
        frictions: The coefficients that `place` chooses among. Each costs a model for each tile.
        threads: With 0, one for each core that this process may use.
    """

    def __init__(self, robot: Robot, terrain: Terrain, frictions: np.ndarray, count: int, threads: int) -> None:
        self.robot, self.terrain, self.frictions, self.threads = robot, terrain, frictions, threads
        self.joints = len(robot.joints)
        self.state = np.zeros((count, 1 + 7 + 6 + 2 * self.joints))  # time, qpos, qvel
        self.tile, self.friction = np.zeros(count, int), np.zeros(count, int)
        self._open()

    def _open(self) -> None:
        count, substeps = len(self.state), self.robot.substeps
        self._models: dict[tuple[int, int], mujoco.MjModel] = {}
        self.models = [self._model(*each) for each in zip(self.tile.tolist(), self.friction.tolist(), strict=True)]
        threads = min(self.threads or _cores(), max(count // ROBOTS_FOR_A_THREAD, 1))
        self.pool = rollout.Rollout(nthread=threads if threads > 1 else 0)
        self.datas = [mujoco.MjData(self.models[0]) for _ in range(threads)]
        self.controls = np.zeros((count, substeps, self.joints))
        self._states = np.zeros((count, substeps, self.state.shape[1]))
        self._sensed = np.zeros((count, substeps, self.models[0].nsensordata))
        self.qpos, self.qvel = self.state[:, 1 : 8 + self.joints], self.state[:, 8 + self.joints :]

    def _model(self, tile: int, friction: int) -> mujoco.MjModel:
        if (tile, friction) not in self._models:
            if friction:
                model = copy.copy(self._model(tile, 0))
            else:
                spec = self.robot.spec()
                self.terrain.build(tile, spec)
                model = self.robot.compile(spec)
            model.geom_friction[:, 0] = self.frictions[friction]  # on both sides, since a contact takes the larger
            self._models[tile, friction] = model
        return self._models[tile, friction]

    def place(self, robots: np.ndarray, tiles: np.ndarray, frictions: np.ndarray) -> None:
        self.tile[robots], self.friction[robots] = tiles, frictions
        for index, tile, friction in zip(robots.tolist(), tiles.tolist(), frictions.tolist(), strict=True):
            self.models[index] = self._model(tile, friction)

    def step(self, targets: np.ndarray) -> Sensed:
        """Hold joint targets [N, joints] for a control step. A robot that diverges stays put, and senses nothing."""
        self.controls[:] = targets[:, None, self.robot.actuated]
        self.state[:, 0] = START_SECONDS
        outputs = {"state": self._states, "sensordata": self._sensed}
        steps = self.robot.substeps
        self.pool.rollout(self.models, self.datas, self.state, self.controls, nstep=steps, skip_checks=True, **outputs)
        after, sensed = self._states[:, -1], np.einsum("nsk->nk", self._sensed) / steps
        on_time = after[:, 0] > START_SECONDS + CONTROL_SECONDS - 1e-6
        diverged = ~(on_time & (np.einsum("nk,nk->n", after, after) < DIVERGED_ABOVE**2))
        if diverged.any():
            after[diverged], sensed[diverged] = self.state[diverged], 0
        self.state[:] = after
        vectors, geoms = sensed[:, : -self.joints].reshape(len(sensed), -1, 3), len(self.robot.geoms)
        return Sensed(vectors[:, :geoms], vectors[:, geoms:], sensed[:, -self.joints :], diverged)

    def close(self) -> None:
        if self.pool.rollout_ is not None:
            self.pool.close()

    def __getstate__(self) -> dict[str, Any]:
        kept = ("robot", "terrain", "frictions", "threads", "joints", "state", "tile", "friction")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
