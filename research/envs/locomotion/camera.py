"""Frames of the first robot from the side, above a diagram of its feet's latest contacts."""

from collections import deque

import mujoco
import numpy as np

from research.envs.locomotion.physics import Physics
from research.envs.locomotion.readings import Readings

WIDTH, HEIGHT = 400, 240
STEP_PIXELS, FOOT_PIXELS = 4, 10  # so the diagram spans two seconds
PAPER, INK = (255, 255, 255), (40, 60, 90)


class Camera:
    def __init__(self) -> None:
        self.contacts: deque[np.ndarray] = deque(maxlen=WIDTH // STEP_PIXELS)
        self.tile: int | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Camera, ()

    def watch(self, now: Readings) -> None:
        self.contacts.append(now.foot_loaded[0].copy())

    def frame(self, physics: Physics) -> np.ndarray:
        if self.tile != physics.tile[0]:
            self._open(physics)
        self.data.qpos[:] = physics.qpos[0]
        mujoco.mj_forward(self.renderer.model, self.data)
        self.view.lookat[:] = physics.qpos[0, :3] - [0, 0, physics.robot.standing_height / 4]
        self.renderer.update_scene(self.data, self.view)
        return np.vstack([self.renderer.render(), self._diagram(len(physics.robot.feet))])

    def _diagram(self, feet: int) -> np.ndarray:
        down = np.zeros((feet, FOOT_PIXELS, WIDTH // STEP_PIXELS), bool)
        if self.contacts:
            down[:, 1:-1, -len(self.contacts) :] = np.stack(self.contacts, 1)[:, None]
        return np.where(down.reshape(feet * FOOT_PIXELS, -1, 1).repeat(STEP_PIXELS, 1), INK, PAPER).astype(np.uint8)

    def _open(self, physics: Physics) -> None:
        self.close()
        spec, tile = physics.robot.spec(), int(physics.tile[0])
        physics.terrain.build(tile, spec)
        squares = {"builtin": mujoco.mjtBuiltin.mjBUILTIN_CHECKER, "rgb1": [0.6, 0.68, 0.7], "rgb2": [0.5, 0.58, 0.62]}
        spec.add_texture(name="ground_squares", type=mujoco.mjtTexture.mjTEXTURE_2D, width=64, height=64, **squares)
        material = spec.add_material(name="ground_squares", texrepeat=[2, 2], texuniform=True, specular=0)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "ground_squares"
        for geom in spec.worldbody.geoms:
            geom.material, geom.rgba, geom.group = "ground_squares", [1, 1, 1, 1], 0
        light = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        spec.worldbody.add_light(dir=[0.3, 0.3, -1], type=light, castshadow=False)  # shadows are slow without a GPU
        spec.visual.quality.offsamples, spec.visual.quality.numslices, spec.visual.quality.numstacks = 0, 12, 6
        model = spec.compile()
        self.renderer = mujoco.Renderer(model, HEIGHT, WIDTH)
        self.data, self.view = mujoco.MjData(model), mujoco.MjvCamera()
        self.view.distance, self.view.azimuth, self.view.elevation = 3.5 * physics.robot.standing_height, 100, -25
        self.tile = tile

    def close(self) -> None:
        if self.tile is not None:
            self.renderer.close()
            self.tile = None
