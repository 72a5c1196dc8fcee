"""Tiles of ground, each of a kind and a difficulty, as MuJoCo geoms and as a raster of heights.

A robot starts on the level platform in the middle of a tile, and has crossed it at `CROSSED_METRES` from there.
Height fields cannot form vertical steps, so stairs and obstacles are boxes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import mujoco
import numpy as np

CROSSED_METRES = 4.0
EDGE_METRES = 5.0  # far enough that the scan of a robot which is about to cross still sees ground
PLATFORM_METRES = 1.5  # from the middle
TREAD_METRES, STAIRS = 0.3, 8
OBSTACLES = 20
FIELD_POINTS = 41
RASTER_METRES = 0.05  # boxes end on its lines, so their heights are exact
RASTER_CELLS = round(2 * EDGE_METRES / RASTER_METRES)
COLLIDES_WITH_ALL = {"contype": 2**31 - 1, "conaffinity": 2**31 - 1}


@dataclass
class Tile:
    """A floor at height 0, and what stands on it."""

    boxes: list[tuple[float, ...]] = field(default_factory=list)  # x from, x to, y from, y to, height
    relief: np.ndarray | None = None  # heights [y, x] at FIELD_POINTS² points from edge to edge

    def raster(self) -> np.ndarray:
        """The height [x, y] in the middle of each cell."""
        middles = (np.arange(RASTER_CELLS) + 0.5) * RASTER_METRES - EDGE_METRES
        heights = np.zeros((RASTER_CELLS, RASTER_CELLS), np.float32)
        if self.relief is not None:
            shares, points = np.modf((middles + EDGE_METRES) / (2 * EDGE_METRES) * (FIELD_POINTS - 1))
            (u, v), (x, y), z = np.ix_(shares, shares), np.ix_(*[points.astype(int)] * 2), self.relief.T
            corner = np.where(u > v, z[x + 1, y], z[x, y + 1])  # MuJoCo cuts each square along its rising diagonal
            heights[:] = (1 - np.maximum(u, v)) * z[x, y] + np.abs(u - v) * corner + np.minimum(u, v) * z[x + 1, y + 1]
        for *sides, top in self.boxes:
            x_from, x_to, y_from, y_to = np.searchsorted(middles, sides)
            covered = heights[x_from:x_to, y_from:y_to]
            np.maximum(covered, top, out=covered)
        return heights


def stair_metres(difficulty: float) -> float:
    return 0.05 + 0.18 * difficulty


def _ramp(difficulty: float) -> np.ndarray:
    across = np.abs(np.linspace(-EDGE_METRES, EDGE_METRES, FIELD_POINTS))
    return 0.4 * difficulty * (np.maximum.outer(across, across).clip(PLATFORM_METRES, CROSSED_METRES) - PLATFORM_METRES)


def flat(difficulty: float, random: np.random.Generator) -> Tile:
    return Tile()


def slope_up(difficulty: float, random: np.random.Generator) -> Tile:
    return Tile(relief=_ramp(difficulty)) if difficulty else Tile()


def slope_down(difficulty: float, random: np.random.Generator) -> Tile:
    return Tile(relief=_ramp(difficulty).max() - _ramp(difficulty)) if difficulty else Tile()


def rough(difficulty: float, random: np.random.Generator) -> Tile:
    """A rising slope with bumps, of ±1 cm at the easiest and ±5 cm at the hardest."""
    bumps = random.uniform(0, 2 * (0.01 + 0.04 * difficulty), (FIELD_POINTS, FIELD_POINTS))
    return Tile(relief=_ramp(difficulty) + bumps)


def stairs_up(difficulty: float, random: np.random.Generator) -> Tile:
    edge, tile = EDGE_METRES, Tile()
    for stair in range(STAIRS):
        near, top = PLATFORM_METRES + stair * TREAD_METRES, (stair + 1) * stair_metres(difficulty)
        tile.boxes += [(near, edge, -edge, edge, top), (-edge, -near, -edge, edge, top)]
        tile.boxes += [(-near, near, near, edge, top), (-near, near, -edge, -near, top)]
    return tile


def stairs_down(difficulty: float, random: np.random.Generator) -> Tile:
    tile = Tile()
    for stair in range(STAIRS):
        far = PLATFORM_METRES + stair * TREAD_METRES
        tile.boxes.append((-far, far, -far, far, (STAIRS - stair) * stair_metres(difficulty)))
    return tile


def obstacles(difficulty: float, random: np.random.Generator) -> Tile:
    """Blocks of 1 to 2 m a side, at half or the whole of the level's height, clear of the platform."""
    tile = Tile()
    while len(tile.boxes) < OBSTACLES:
        middle, half = random.uniform(-CROSSED_METRES, CROSSED_METRES, 2), random.uniform(0.5, 1, 2)
        if (np.abs(middle) - half).max() >= PLATFORM_METRES:
            sides = np.rint(np.stack([middle - half, middle + half], 1) / RASTER_METRES) * RASTER_METRES
            tile.boxes.append((*sides.ravel(), (0.05 + 0.2 * difficulty) * random.choice([0.5, 1])))
    return tile


KINDS: dict[str, Callable[[float, np.random.Generator], Tile]] = {
    each.__name__: each for each in (flat, slope_up, slope_down, rough, stairs_up, stairs_down, obstacles)
}


class Terrain:
    """Numbered tiles, from pairs of a kind and a difficulty. The same pair is the same ground in every run."""

    def __init__(self, layout: Sequence[tuple[str, float]]) -> None:
        self.layout = list(layout)
        self.tiles = [KINDS[kind](hard, np.random.default_rng(round(1000 * hard))) for kind, hard in layout]
        self.is_flat = all(kind == "flat" for kind, _ in layout)
        self.has_edge = np.array([kind != "flat" for kind, _ in layout])
        self._rasters = np.stack([tile.raster() for tile in self.tiles]).ravel()

    def __reduce__(self) -> tuple[type, tuple[list[tuple[str, float]]]]:
        return Terrain, (self.layout,)

    def heights(self, tiles: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The ground's height at points on `tiles`. The three broadcast together."""
        row, column = (((each + EDGE_METRES) / RASTER_METRES).clip(0, RASTER_CELLS - 1).astype(int) for each in (x, y))
        return self._rasters.take((tiles * RASTER_CELLS + row) * RASTER_CELLS + column)

    def build(self, index: int, spec: mujoco.MjSpec) -> None:
        """Add a tile's geoms. One batch needs models of one size, so what a tile lacks is there too, but buried."""
        tile, world, shapes = self.tiles[index], spec.worldbody, mujoco.mjtGeom
        world.add_geom(name="ground", type=shapes.mjGEOM_PLANE, size=[0, 0, 1], **COLLIDES_WITH_ALL)
        for x_from, x_to, y_from, y_to, top in tile.boxes:
            size = [(x_to - x_from) / 2, (y_to - y_from) / 2, top / 2]
            middle = [(x_from + x_to) / 2, (y_from + y_to) / 2, top / 2]
            world.add_geom(type=shapes.mjGEOM_BOX, size=size, pos=middle, **COLLIDES_WITH_ALL)
        for _ in range(max(len(each.boxes) for each in self.tiles) - len(tile.boxes)):
            world.add_geom(type=shapes.mjGEOM_BOX, size=[0.1] * 3, pos=[0, 0, -20], **COLLIDES_WITH_ALL)
        if any(each.relief is not None for each in self.tiles):
            relief = np.eye(FIELD_POINTS) - 20 if tile.relief is None else tile.relief
            size = [EDGE_METRES, EDGE_METRES, np.ptp(relief), 0.5]  # MuJoCo rescales the data to [0, 1]
            spec.add_hfield(name="relief", nrow=FIELD_POINTS, ncol=FIELD_POINTS, size=size, userdata=relief.ravel())
            place = [0, 0, relief.min()]
            world.add_geom(type=shapes.mjGEOM_HFIELD, hfieldname="relief", pos=place, **COLLIDES_WITH_ALL)
