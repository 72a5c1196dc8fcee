"""What is known of every robot after a step: the argument of each reward term."""

import numpy as np

from research.envs.locomotion.physics import Physics, Sensed
from research.envs.locomotion.robot import CONTROL_SECONDS

TOUCH_NEWTONS, GRAZE_NEWTONS = 1.0, 0.1


def _rotation_table() -> np.ndarray:
    """A rotation matrix is linear in the products of a quaternion's parts: (w² − v·v) I + 2 v vᵀ + 2 w [v]×."""
    eye, table = np.eye(3), np.zeros((4, 4, 3, 3))
    table[0, 0] = eye
    table[1:, 1:] = 2 * np.einsum("ai,bj->abij", eye, eye) - np.einsum("ab,ij->abij", eye, eye)
    table[0, 1:] = 2 * np.cross(eye[:, None], eye).transpose(0, 2, 1)
    return table.reshape(16, 9)


ROTATION = _rotation_table()


class Readings:
    """Arrays over N robots, without noise, in SI units. Vectors are in the base's frame: x forwards, y left, z up."""

    command: np.ndarray  # [N, 3]: forward speed, leftward speed and yaw rate
    position: np.ndarray  # [N, 3], in the world's frame
    height: np.ndarray  # [N], of the base above the ground beneath it
    heading: np.ndarray  # [N]
    velocity: np.ndarray  # [N, 3]
    angular_velocity: np.ndarray  # [N, 3]
    gravity: np.ndarray  # [N, 3], of unit length
    velocity_error: np.ndarray  # [N], the planar distance from the command
    yaw_error: np.ndarray  # [N], likewise
    joint_angle: np.ndarray  # [N, joints]
    joint_velocity: np.ndarray  # [N, joints]
    previous_joint_velocity: np.ndarray  # [N, joints]
    torque: np.ndarray  # [N, joints], the mean over the step
    power: np.ndarray  # [N], Σ |torque × joint velocity|
    action: np.ndarray  # [N, joints]
    previous_action: np.ndarray  # [N, joints]
    foot_height: np.ndarray  # [N, feet], above the ground beneath each
    phase: np.ndarray  # [N], of the gait's clock, in radians
    foot_force: np.ndarray  # [N, feet], vertical, the mean over the step
    foot_contact: np.ndarray  # [N, feet], in this step or the one before
    touchdown: np.ndarray  # [N, feet], where a swing has just ended
    air_seconds: np.ndarray  # [N, feet], the length of the swing in progress or just ended
    collisions: np.ndarray  # [N], touching geoms that are neither a foot's nor the base's
    fell: np.ndarray  # [N], where the base touched something or the simulation diverged

    def __init__(self, physics: Physics) -> None:
        self.robot, count = physics.robot, len(physics.state)
        self.command, self.phase = np.zeros((count, 3)), np.zeros(count)
        self.action, self.joint_velocity = np.zeros((2, count, physics.joints))
        self.air_seconds = np.zeros((count, len(self.robot.feet)))
        self.foot_contact, self.foot_loaded = np.zeros((2, *self.air_seconds.shape), bool)
        self._feet = self.robot.is_foot.astype(float)
        self._base = self.robot.is_base.astype(float)
        self._others = 1.0 - self._base - self.robot.is_foot.any(1)

    def read_state(self, physics: Physics) -> None:
        qpos, qvel = physics.qpos, physics.qvel
        turn = (np.einsum("na,nb->nab", qpos[:, 3:7], qpos[:, 3:7]).reshape(-1, 16) @ ROTATION).reshape(-1, 3, 3)
        self.position, self.heading = qpos[:, :3].copy(), np.arctan2(turn[:, 1, 0], turn[:, 0, 0])
        self.height = self.position[:, 2]
        if not physics.terrain.is_flat:
            self.height = self.height - physics.terrain.heights(physics.tile, qpos[:, 0], qpos[:, 1])
        # A free joint's linear velocity is in the world's frame, but its angular velocity is in the body's already.
        self.velocity, self.angular_velocity = np.einsum("nij,ni->nj", turn, qvel[:, :3]), qvel[:, 3:6].copy()
        self.gravity = -turn[:, 2]
        self.velocity_error = np.sqrt(squared_norm(self.command[:, :2] - self.velocity[:, :2]))
        self.yaw_error = np.abs(self.command[:, 2] - self.angular_velocity[:, 2])
        self.previous_joint_velocity = self.joint_velocity
        self.joint_angle, self.joint_velocity = qpos[:, 7:].copy(), qvel[:, 6:].copy()

    def read_step(self, physics: Physics, action: np.ndarray, sensed: Sensed) -> None:
        forces, soles, torque, diverged = sensed
        self.foot_height = soles[..., 2] - self.robot.sole_depths
        if not physics.terrain.is_flat:
            self.foot_height -= physics.terrain.heights(physics.tile[:, None], soles[..., 0], soles[..., 1])
        self.previous_action, self.action, self.torque = self.action, action, torque
        speed = np.abs(self.joint_velocity + self.previous_joint_velocity)
        self.power = np.einsum("nj,nj->n", np.abs(torque), speed) / 2
        squared_forces = np.einsum("ngk,ngk->ng", forces, forces)
        self.fell = (squared_forces @ self._base > TOUCH_NEWTONS**2) | diverged
        self.collisions = (squared_forces > GRAZE_NEWTONS**2) @ self._others
        self.foot_force = np.abs(forces[:, :, 2]) @ self._feet
        loaded = self.foot_force > TOUCH_NEWTONS
        aloft = self.air_seconds * ~self.foot_contact
        self.foot_contact, self.foot_loaded = loaded | self.foot_loaded, loaded
        self.touchdown, self.air_seconds = self.foot_contact & (aloft > 0), aloft + CONTROL_SECONDS

    def forget(self, robots: np.ndarray) -> None:
        """For new episodes."""
        self.action[robots] = self.air_seconds[robots] = self.phase[robots] = 0
        self.foot_contact[robots] = self.foot_loaded[robots] = False


def squared_norm(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("nk,nk->n", vectors, vectors)
