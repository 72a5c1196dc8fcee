"""DD-PPO's pre-emption of stragglers (Wijmans et al. 2020)."""

import math

from torch import distributed

from research import ranks

MIN_SHARE_OF_ROUND = 0.25


def min_rows(rows: int) -> int:
    """What a straggler collects before it may be stopped."""
    return math.ceil(MIN_SHARE_OF_ROUND * rows)


class FinishLine:
    """Counts the actors, over all ranks, that have finished this round. Once `share` of them have, the rest stop."""

    def __init__(self, share: float, actors_per_rank: int) -> None:
        self.needed = math.ceil(share * actors_per_rank * ranks.count())
        self.shared = ranks.count() > 1
        self._round = self._finished = 0

    def begin_round(self) -> None:
        if self.shared and ranks.index() == 0:  # every rank has left the last round, since they met after it
            distributed.distributed_c10d._get_default_store().delete_key(f"finished/{self._round}")
        self._round, self._finished = self._round + 1, 0

    def arrive(self) -> None:
        self._count(1)

    def is_closed(self) -> bool:
        return self._count(0) >= self.needed

    def _count(self, more: int) -> int:
        self._finished += more
        if self.shared:
            return distributed.distributed_c10d._get_default_store().add(f"finished/{self._round}", more)
        return self._finished
