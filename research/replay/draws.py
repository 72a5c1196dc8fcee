"""The order in which a dataset's windows are drawn: a function of the seed and a few counters, and of no generator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from research.replay.strata import Curriculum, Strata

GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fill [0, 1) as evenly as any sequence can
BLOCK_DRAWS = 16_384  # planned at once, to spread NumPy's overhead
SHUFFLE_ROUNDS = 4


class Draws:
    """Each stratum is gone through in shuffled passes, and has its share of every batch to within one item.

    Batches are global: ranks take disjoint slices of them. They are planned a block at a time. `state` holds the
    block's first batch, how many of its batches are used, the curriculum's stage, and the stage that evaluations
    have earned. `taken` counts each stratum's draws before the block.
    """

    def __init__(
        self,
        windows: np.ndarray,
        strata: Strata,
        curriculum: Curriculum | None,
        difficulty: np.ndarray,
        batch_size: int,
        seed: int,
    ) -> None:
        self.curriculum, self.batch_size = curriculum, batch_size
        self.block_batches = max(1, BLOCK_DRAWS // batch_size)
        probabilities = strata.probabilities(windows)
        drawn = np.flatnonzero(probabilities[strata.of_episode] * windows)
        generator = np.random.default_rng(seed)
        self._key, self._phase = generator.integers(2**63, dtype=np.uint64), generator.random()
        ties = generator.random(len(drawn)) if curriculum else drawn
        self._episodes = drawn[np.lexsort((ties, difficulty[drawn], strata.of_episode[drawn]))]
        self._first_window = np.concatenate([[0], windows[self._episodes].cumsum()])
        live, self._first_episode, self._episode_counts = np.unique(
            strata.of_episode[self._episodes], return_index=True, return_counts=True
        )
        self._bounds = probabilities[live].cumsum()[:-1]
        # In bit-reversed order, any slice of a batch, such as a rank's, has close to the batch's own shares.
        self._places = np.array(sorted(range(batch_size), key=lambda place: f"{place:032b}"[::-1]))
        self.state, self.taken = np.zeros(4, np.int64), np.zeros(len(live), np.int64)
        self.restored()

    def restored(self) -> None:
        self._block: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def batches(self) -> int:
        """How many have been drawn."""
        return int(self.state[0] + self.state[1])

    @property
    def stage(self) -> int:
        return int(self.state[2])

    @property
    def follows_progress(self) -> bool:
        return self.curriculum is not None and self.curriculum.metric is None

    def observe(self, metrics: Mapping[str, Any]) -> None:
        if self.curriculum is not None and self.curriculum.is_passed(metrics):
            self.state[3] = min(self.state[3] + 1, self.curriculum.stages)

    def advance(self, progress: float) -> tuple[tuple[np.ndarray, np.ndarray], int]:
        """A block, as episodes and the numbers of windows within them, both [batches, B], and the next batch's row."""
        first, used, stage, wanted = self.state.tolist()
        if self.curriculum is not None and self.follows_progress:
            wanted = self.curriculum.stage_at(progress)
        if wanted != stage or used == self.block_batches:
            counts = np.bincount(self._strata(first), minlength=len(self.taken))
            self.taken = self.taken + counts if wanted == stage else np.zeros_like(counts)
            self.state[:3], self._block, used = (first + used, 0, wanted), None, 0
        if self._block is None:
            self._block = self._plan()
        self.state[1] = used + 1
        return self._block, used

    def _strata(self, first: int) -> np.ndarray:
        """Systematic sampling: a comb of B evenly spaced teeth, shifted anew for each batch, over the shares."""
        if not len(self._bounds):
            return np.zeros(self.block_batches * self.batch_size, np.int64)
        shifts = (self._phase + (first + np.arange(self.block_batches)) * GOLDEN_RATIO) % 1
        return np.searchsorted(self._bounds, (self._places + shifts[:, None]).ravel() / self.batch_size, "right")

    def _plan(self) -> tuple[np.ndarray, np.ndarray]:
        strata = self._strata(int(self.state[0]))
        order = np.argsort(strata, kind="stable")
        counts = np.bincount(strata, minlength=len(self.taken))
        turns = np.empty_like(strata)
        turns[order] = np.arange(len(strata)) + (self.taken + counts - counts.cumsum())[strata[order]]
        share = self.curriculum.admitted_share(self.stage) if self.curriculum else 1.0
        admitted = np.ceil(share * self._episode_counts - 1e-9).astype(np.int64).clip(1)
        starts = self._first_window[self._first_episode]
        sizes = (self._first_window[self._first_episode + admitted] - starts)[strata]
        passes, turns = np.divmod(turns, sizes)
        keys = _mixed(_mixed(self._key + (strata + (self.stage << 32)).astype(np.uint64)) + passes.astype(np.uint64))
        windows = starts[strata] + shuffled(turns, sizes, keys)
        places = np.searchsorted(self._first_window, windows, "right") - 1
        shape = (self.block_batches, self.batch_size)
        return self._episodes[places].reshape(shape), (windows - self._first_window[places]).reshape(shape)


def shuffled(positions: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where the permutation of range(size) that a key names sends each position. It stores no permutation.

    Each round is a bijection of the integers below a power of two. A value that lands beyond `size` goes round again.
    """
    bits = np.frexp(sizes - 1)[1].clip(2).astype(np.uint64)
    values, waiting = positions.astype(np.uint64), np.arange(len(positions))
    while len(waiting):
        moved, key, width = values[waiting], keys[waiting], bits[waiting]
        mask, half = (1 << width) - 1, (width + 1) >> 1
        for _ in range(SHUFFLE_ROUNDS):
            key = key * 0x9E3779B97F4A7C15 + 1
            moved = (moved * (key >> 17 | 1) + (key >> 31)) & mask
            moved ^= moved >> half
        values[waiting] = moved
        waiting = waiting[moved >= sizes[waiting]]
    return values.astype(np.int64)


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    values = (values ^ values >> 27) * 0x94D049BB133111EB
    return values ^ values >> 31
