"""Saved replay: immutable segments of rows, so that a save costs only what was added since the last."""

import functools
import uuid
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from research.core.errors import InputError, check_format
from research.replay.ring import Ring
from research.replay.sampler import Sampler
from research.util.files import atomic_write

FORMAT = 2
SEGMENT_BYTES = 32_000_000  # bounds the extra memory that saving and loading take
BLOCK_VALUES = 4096  # a block of zeros in a sampler's tensor is left out
Manifest = dict[str, Any]


def rank_folder(replay_dir: Path, rank: int) -> Path:
    return replay_dir / f"rank{rank}"


def rank_folders(replay_dir: Path) -> dict[int, Path]:
    """Those that exist, by their rank."""
    ranks = (folder.name.removeprefix("rank") for folder in replay_dir.glob("rank*"))
    return {int(rank): rank_folder(replay_dir, int(rank)) for rank in ranks if rank.isdecimal()}


class Archive:
    """One rank's files. A manifest, kept in the checkpoint, names those that make up one moment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kept: list[Manifest] = []  # the last two saves, oldest first

    def save(self, sampler: Sampler, state: dict[str, Any], simulators: bytes | None) -> Manifest:
        """Write the sampler's new rows, the rank's small `state`, and the simulators' pickle in a file of its own."""
        self.folder.mkdir(parents=True, exist_ok=True)
        manifest: Manifest = {"format": FORMAT, "rings": {}, "files": {}}
        try:
            for name, ring in sampler.rings().items():
                manifest["rings"][name] = self._save_ring(name, ring, manifest["files"])
            tensors = {name: _without_zeros(tensor) for name, tensor in sampler.tensors().items()}
            manifest["state"] = self._write("state", {"sampler": tensors, **state}, manifest["files"])
            if simulators is not None:
                manifest["simulators"] = self._write("simulators", simulators, manifest["files"])
                manifest["simulators_checksum"] = zlib.crc32(simulators)
        except BaseException:
            self.prune()  # on a full disk, give back what this save took
            raise
        return manifest

    def commit(self, manifest: Manifest) -> None:
        """Call once the checkpoint that holds `manifest` is on disk."""
        self.kept = [*self.kept[-1:], manifest]
        self.prune()

    def protect(self, manifest: Manifest) -> None:
        """Keep the files of a checkpoint that no later save will build on."""
        self.kept = [manifest | {"rings": {}}]

    def prune(self) -> None:
        needed = {name for manifest in self.kept for name in manifest["files"]}
        for pattern in ("*.pt", "*.pickle", ".*.partial"):
            for path in self.folder.glob(pattern):
                if path.name not in needed:
                    path.unlink()

    def _save_ring(self, name: str, ring: Ring, files: dict[str, int]) -> dict[str, Any]:
        oldest = np.maximum(ring.cursor - ring.length, 0)
        first, segments = oldest, []
        if self.kept and name in self.kept[-1]["rings"]:
            before = self.kept[-1]["rings"][name]
            first = np.maximum(oldest, before["cursor"].numpy() - 1)  # the newest saved row may have been cut since
            segments = [each for each in before["segments"] if (each["ends"].numpy() > oldest).any()]
            files |= {each["file"]: self.kept[-1]["files"][each["file"]] for each in segments}
        segments += self._segments(name, ring, first, ring.columns.keys() - ring.rewritten, files)
        rewritten = self._segments(name, ring, oldest, ring.rewritten, files)
        return {"cursor": torch.tensor(ring.cursor), "segments": segments, "rewritten": rewritten}

    def _segments(
        self, name: str, ring: Ring, first: np.ndarray, names: Collection[str], files: dict[str, int]
    ) -> list[dict[str, Any]]:
        segments = []
        for streams, steps in _pieces(first, ring) if names else ():
            index = torch.as_tensor(ring.index(streams, steps), device=ring.device)
            columns = {column: ring.take(column, index).cpu() for column in sorted(names)}
            ends = np.zeros_like(ring.cursor)
            np.maximum.at(ends, streams, steps + 1)
            content = {"streams": torch.from_numpy(streams), "steps": torch.from_numpy(steps), "columns": columns}
            segments.append({"file": self._write(name, content, files), "ends": torch.from_numpy(ends)})
        return segments

    def _write(self, stem: str, content: Any, files: dict[str, int]) -> str:
        is_pickle = isinstance(content, bytes)
        path = self.folder / f"{stem}-{uuid.uuid4().hex[:12]}.{'pickle' if is_pickle else 'pt'}"
        with atomic_write(path) as file:
            file.write(content) if is_pickle else torch.save(content, file)
        files[path.name] = path.stat().st_size
        return path.name

    def check(self, manifest: Manifest) -> None:
        """Refuse a manifest whose files are missing, cut short or otherwise damaged."""
        check_format(f"The replay in {self.folder}", manifest["format"], FORMAT)
        for name, size in manifest["files"].items():
            path = self.folder / name
            is_whole = Path(name).name == name and path.is_file() and path.stat().st_size == size
            if not (is_whole and _is_intact(path, path.stat().st_mtime_ns, manifest.get("simulators_checksum"))):
                raise InputError(f"The replay file {path} is {'damaged' if path.exists() else 'missing'}.")

    def load(self, manifest: Manifest, sampler: Sampler) -> tuple[dict[str, Any], bytes | None]:
        """Fill `sampler`, and return the `state` and `simulators` that were saved with it."""
        self.check(manifest)
        for name, ring in sampler.rings().items():
            saved = manifest["rings"][name]
            ring.cursor[:] = saved["cursor"].numpy()
            for segment in saved["segments"] + saved["rewritten"]:  # oldest first, so newer rows overwrite
                content = self._read(segment["file"])
                ring.put(ring.index(content["streams"], content["steps"]).numpy(), content["columns"])
        state = self.state(manifest)
        for name, tensor in sampler.tensors().items():
            _fill(tensor, state["sampler"][name])
        sampler.restored()
        self.kept = [manifest]
        return state, (self.folder / manifest["simulators"]).read_bytes() if "simulators" in manifest else None

    def state(self, manifest: Manifest) -> dict[str, Any]:
        return self._read(manifest["state"])

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return torch.load(self.folder / name, map_location="cpu", weights_only=True)
        except Exception as error:
            raise InputError(f"The replay file {self.folder / name} is damaged.") from error


@functools.lru_cache(maxsize=100_000)
def _is_intact(path: Path, modified_ns: int, simulators_checksum: int | None) -> bool:
    """Each file is read once, unless it is modified. Format 1 has no checksum of the simulators."""
    if path.suffix == ".pickle":
        return simulators_checksum in (None, zlib.crc32(path.read_bytes()))
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but never looks at them
            return archive.testzip() is None
    except Exception:  # a damaged index fails in many ways
        return False


def _blocks(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Views of its whole blocks [count, BLOCK_VALUES], and of the values that are left over."""
    values, count = tensor.view(-1), tensor.numel() // BLOCK_VALUES
    return values[: count * BLOCK_VALUES].view(count, BLOCK_VALUES), values[count * BLOCK_VALUES :]


def _without_zeros(tensor: Tensor) -> Tensor | dict[str, Tensor]:
    """Priorities have a place for the whole capacity, most of which is empty early in a run."""
    if tensor.numel() < 2 * BLOCK_VALUES or not tensor.is_contiguous():
        return tensor
    blocks, rest = _blocks(tensor)
    used = blocks.any(1).nonzero()[:, 0]
    if 2 * len(used) > len(blocks):  # the copy would cost more memory than it saves on disk
        return tensor
    return {"used": used, "blocks": blocks[used], "rest": rest.clone()}


def _fill(tensor: Tensor, saved: Tensor | dict[str, Tensor]) -> None:
    if isinstance(saved, Tensor):
        tensor.copy_(saved)
        return
    blocks, rest = _blocks(tensor)
    blocks[blocks.any(1)] = 0  # writing the others too would make them take up memory
    blocks[saved["used"].to(tensor.device)] = saved["blocks"].to(tensor.device)
    rest.copy_(saved["rest"])


def _pieces(first: np.ndarray, ring: Ring) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The (streams, steps) of the entries from `first` up to the cursor, a segment at a time."""
    entry_bytes = ring.nbytes // (ring.length * len(ring.cursor)) + 16
    ends = (ring.cursor - first).cumsum()
    size = max(1, SEGMENT_BYTES // entry_bytes)
    for start in range(0, ends[-1], size):
        positions = np.arange(start, min(start + size, ends[-1]))
        streams = np.searchsorted(ends, positions, side="right")
        yield streams, positions + (ring.cursor - ends)[streams]
