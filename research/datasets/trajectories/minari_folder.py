"""Minari datasets in HDF5, Arrow or Parquet, decoded by Minari itself."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from research.datasets.trajectories.arrays import episode_steps
from research.datasets.trajectories.flat_hdf5 import refuse_outside_links
from research.datasets.trajectories.reader import Reader, Steps, leaves, read_json, reading
from research.errors import InputError, import_extra

BOOKKEEPING = re.compile(r"id|total_steps|rewards_(sum|mean|std|min|max)")


def root() -> Path:
    """Where Minari looks for ids."""
    return import_extra("minari.storage.datasets_root_dir", "data").get_dataset_path()


class MinariReader(Reader):
    """`path` is the `data` folder. Episodes are found in the files, since Minari would count on its metadata."""

    format = "minari"
    has_final_observations = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        described = path / "metadata.json"
        metadata = read_json(described)
        # Without the spaces, Minari would import and run whatever `env_spec` names.
        if missing := [name for name in ("observation_space", "action_space", "data_format") if name not in metadata]:
            raise InputError(f"{described} has no {missing[0]}.")
        self._is_hdf5 = metadata["data_format"] == "hdf5"
        if self._is_hdf5 and not (path / "main_data.hdf5").exists():
            raise InputError(f"{path / 'main_data.hdf5'} is missing.")
        storage = import_extra("minari.dataset.minari_storage", "data").MinariStorage
        with reading(described):
            self._storage = storage.read(path)
            self.details = {"id": metadata.get("dataset_id"), "storage": metadata["data_format"]}
            self.details["environment"] = json.loads(metadata.get("env_spec") or "{}").get("id")
            if None not in (references := (metadata.get("ref_min_score"), metadata.get("ref_max_score"))):
                self.references = (float(metadata["ref_min_score"]), float(references[1] or 0))
        self.observation_space = self._without_text(self._storage.observation_space)
        self.action_space, self._keys = self._storage.action_space, list(leaves(self.observation_space))
        lengths = dict(sorted((self._list_hdf5() if self._is_hdf5 else self._list_folders()).items()))
        self.ids, self.lengths = np.array(list(lengths), np.int64), np.array(list(lengths.values()), np.int64)
        self._is_contained = np.zeros(len(lengths), bool)
        self.compare_totals(metadata, total_episodes=len(lengths), total_steps=int(self.lengths.sum()))
        if self.details["environment"]:
            self.fields["task"] = np.full(len(lengths), self.details["environment"], object)

    def _without_text(self, space: Space) -> Space:
        if not isinstance(space, spaces.Dict):
            return space
        self.dropped.update(f"text observation {name}" for name in space if isinstance(space[name], spaces.Text))
        return spaces.Dict({name: part for name, part in space.items() if not isinstance(part, spaces.Text)})

    def _list_hdf5(self) -> dict[int, int]:
        path, lengths = self.file_of(0), {}
        h5py = import_extra("h5py", "data")
        with reading(path), h5py.File(path, "r") as file:
            for name in file:
                if found := re.fullmatch(r"episode_(0|[1-9]\d*)", name):
                    if isinstance(file.get(name, getlink=True), h5py.ExternalLink):
                        refuse_outside_links(file, path)
                    group = file[name]
                    for needed in ("observations", "actions", "rewards", "terminations", "truncations"):
                        if needed not in group:
                            raise InputError(f"{path}, episode {found[1]} has no {needed}.")
                    lengths[int(found[1])] = len(group["rewards"])
        return lengths

    def _list_folders(self) -> dict[int, int]:
        arrow, lengths = import_extra("pyarrow.dataset", "data"), {}
        for folder in self.path.iterdir():
            if re.fullmatch(r"0|[1-9]\d*", folder.name) and folder.is_dir():
                with reading(_table_in(folder), int(folder.name)):
                    table = arrow.dataset(folder, format=self._storage.FORMAT, ignore_prefixes=["_", ".", "metadata"])
                    lengths[int(folder.name)] = max(table.count_rows() - 1, 0)
        return lengths

    def file_of(self, episode: int) -> Path:
        return self.path / "main_data.hdf5" if self._is_hdf5 else _table_in(self.path / str(self.ids[episode]))

    def read(self, first: int, stop: int) -> Steps:
        number, path = int(self.ids[first]), self.file_of(first)
        with reading(path, number):
            if self._is_hdf5 and not self._is_contained[first]:
                with import_extra("h5py", "data").File(path, "r") as file:
                    refuse_outside_links(file[f"episode_{number}"], path)
                self._is_contained[first] = True
            if not self.lengths[first] and not self._is_hdf5:
                return Steps(np.zeros(1, np.int64), {}, None, np.zeros(0), np.zeros(0), np.zeros(0, bool))
            (episode,) = self._storage.get_episodes([number])
            steps = episode_steps(episode | self._fields(number), self._keys, True, self.place(first))
        if steps.lengths[0] != self.lengths[first]:
            raise InputError(f"{self.place(first)}: Minari reads {steps.lengths[0]} of {self.lengths[first]} steps.")
        steps.fields = {name: value for name, value in steps.fields.items() if not BOOKKEEPING.fullmatch(name)}
        return steps

    def _fields(self, number: int) -> dict[str, Any]:
        """The episode's attributes, and the options of its reset."""
        if not self._is_hdf5 and not (self.path / str(number) / "metadata.json").exists():
            return {}
        (stated,) = self._storage.get_episode_metadata([number])
        options = stated.get("options")
        arrays = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
        fields = (options if isinstance(options, dict) else {}) | stated
        return {name: value for name, value in fields.items() if name not in arrays}


def _table_in(folder: Path) -> Path:
    return next((each for each in sorted(folder.iterdir()) if each.suffix in (".arrow", ".parquet")), folder)
