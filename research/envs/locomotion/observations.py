"""What the policy sees: scaled readings with uniform noise, and perhaps a scan of the ground."""

import numpy as np

from research.envs.locomotion.physics import Physics
from research.envs.locomotion.readings import Readings

SCAN_X, SCAN_Y = (each.ravel() for each in np.mgrid[-8:9, -5:6].astype(np.float32) / 10)  # 17 × 11 points, in metres
LARGEST = 100.0


class Observer:
    def __init__(self, joints: int, noise_scale: float, clock: bool, height_scan: bool) -> None:
        parts = [  # size, scale, and noise before scaling
            (3, 2.0, 0.1),  # velocity
            (3, 0.25, 0.2),  # angular velocity
            (3, 1.0, 0.05),  # gravity
            (2, 2.0, 0.0),  # planar command
            (1, 0.25, 0.0),  # yaw command
            (joints, 1.0, 0.01),  # angles from the default pose
            (joints, 0.05, 1.5),  # joint velocities
            (joints, 1.0, 0.0),  # the last action
            (2 * clock, 1.0, 0.0),
            (len(SCAN_X) * height_scan, 5.0, 0.1),
        ]
        sizes, scales, noises = zip(*parts, strict=True)
        self.scale = np.repeat(scales, sizes).astype(np.float32)
        self.noise_width = 2 * noise_scale * self.scale * np.repeat(noises, sizes).astype(np.float32)
        self.clock, self.height_scan = clock, height_scan

    def __call__(self, random: np.random.Generator, now: Readings, physics: Physics) -> np.ndarray:
        parts = [now.velocity, now.angular_velocity, now.gravity, now.command]
        parts += [now.joint_angle - now.robot.default_pose, now.joint_velocity, now.action]
        if self.clock:
            parts += [np.sin(now.phase)[:, None], np.cos(now.phase)[:, None]]
        if self.height_scan:
            parts.append(scan(now, physics))
        observation = np.concatenate(parts, 1, dtype=np.float32)
        observation *= self.scale
        observation += (random.random(observation.shape, np.float32) - 0.5) * self.noise_width
        return observation.clip(-LARGEST, LARGEST, out=observation)


def scan(now: Readings, physics: Physics) -> np.ndarray:
    """How far the ground around each robot [N, 187] lies below where its feet would stand. It turns with the robot."""
    pose = np.vstack([now.position.T, np.cos(now.heading), np.sin(now.heading)])
    x, y, z, cos, sin = pose.astype(np.float32)[..., None]
    points = (x + cos * SCAN_X - sin * SCAN_Y, y + sin * SCAN_X + cos * SCAN_Y)
    return np.clip(z - now.robot.standing_height - physics.terrain.heights(physics.tile[:, None], *points), -1, 1)
