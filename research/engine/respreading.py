"""Continuing a run on another number of ranks."""

import functools
from dataclasses import replace
from typing import Any

import torch

from research import ranks
from research.methods import Method
from research.replay import Sampler
from research.replay.archive import Archive, rank_folder
from research.replay.ring import Storage
from research.replay.store import Layout
from research.sources import Source


def earlier_layout(saved: dict[str, Any], layout: Layout) -> Layout:
    """As it was when `saved` was written. Release 0.1.0 noted only the ranks."""
    return replace(layout, **{name: saved[name] for name in ("ranks", "streams", "capacity") if name in saved})


def is_respread(before: Layout, layout: Layout) -> bool:
    return (before.ranks, before.streams, before.capacity) != (layout.ranks, layout.streams, layout.capacity)


def inherit(
    method: Method, sampler: Sampler, source: Source, archive: Archive, saved: dict[str, Any], layout: Layout
) -> tuple[bool, bool]:
    """Whether the samplers kept what they held, and whether the sources go on as if nothing had happened."""
    before, manifests = earlier_layout(saved, layout), saved["manifests"]
    archives = [Archive(rank_folder(archive.folder.parent, rank)) for rank in range(before.ranks)]

    @functools.lru_cache(maxsize=1)  # so that memory holds one earlier rank's replay at a time
    def earlier(rank: int) -> Sampler:
        other = method.sampler()
        other.attach(replace(before, rank=rank, storage=Storage(torch.device("cpu"), layout.storage.folder)))
        archives[rank].load(manifests[rank], other)
        return other

    if layout.rank < before.ranks:
        archive.protect(manifests[layout.rank])
    keeps_replay = sampler.inherit(earlier, before)
    goes_on = source.inherit(
        [each.state(manifest)["source"] for each, manifest in zip(archives, manifests, strict=True)]
    )
    return all(ranks.gather(keeps_replay)), all(ranks.gather(goes_on))
