"""One tier of a study, from its design and options to its runs. `reproduce`, `ablate` and `tune` share it."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from research.errors import InputError, check_choice
from research.studies import processes
from research.studies.claims import Claim
from research.studies.design import Cell, Design, Overrides, Tier, check_size
from research.studies.manifest import RERUN_OFFSET, Group, Manifest, check_ours, merge_into, save_manifest
from research.studies.progress import duration
from research.studies.runner import Job, Machine, Runner

SMOKE: Overrides = [("steps", 400), ("data.capacity", 20_000), ("run.eval_episodes", 1)]


def _with_data(value: Any, folder: Path) -> Any:
    """Put `folder` wherever a setting says `{data}`."""
    if isinstance(value, dict):
        return {key: _with_data(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_data(each, folder) for each in value]
    return value.replace("{data}", str(folder)) if isinstance(value, str) else value


@dataclass
class Options:
    """Which part of a tier to run, and how."""

    jobs: int | None = None
    smoke: bool = False
    tasks: list[str] | None = None
    seeds: list[int] | None = None
    index: int | None = None
    keep_replay: bool = False
    overrides: Overrides = field(default_factory=list)
    data: Path | None = None  # the user's own, in place of the study's data folder


class Study:
    def __init__(self, design: Design, tier: Tier, out: Path, options: Options, claims: Sequence[Claim] = ()) -> None:
        self.design, self.tier, self.out, self.options = design, tier, out, options
        self.cells = self._select()
        if tier.preload:
            os.environ[processes.PRELOAD] = " ".join(tier.preload)
        check_size(count := sum(len(cell.seeds) for cell in self.cells))
        if options.index is not None and not 0 <= options.index < count:
            raise InputError(f"--index must be between 0 and {count - 1}, since there are {count} runs.")
        check_ours(out)
        self.manifest = Manifest(
            design.name, design.title, tier.name, options.smoke, baseline=tier.baseline, curves=tier.curves
        )
        self.manifest.references, self.manifest.claims = tier.references, [asdict(claim) for claim in claims]
        self.manifest.changes = [f"--{key} {value}" for key, value in options.overrides]
        for cell in tier.cells:
            self.manifest.planned.setdefault(cell.variant, {})[cell.task] = cell.seeds

    def _select(self) -> list[Cell]:
        options, cells = self.options, self.tier.cells
        if options.tasks:
            for task in options.tasks:
                check_choice("task", task, {cell.task for cell in cells})
            cells = [cell for cell in cells if cell.task in options.tasks]
        elif options.smoke:  # each variant once, on the first task that it has
            first = {cell.variant: cell for cell in reversed(cells)}
            cells = [cell for cell in cells if first[cell.variant] is cell]
        return [replace(cell, seeds=options.seeds or cell.seeds[: 1 if options.smoke else None]) for cell in cells]

    @cached_property
    def machine(self) -> Machine:
        gpus = 0 if self.tier.device == "cpu" else processes.call("describe_machine")["gpus"]
        return Machine(gpus, self.options.jobs, self.tier.jobs_per_gpu)

    def require_hardware(self) -> None:
        if self.tier.device == "gpu" and not self.options.smoke and not self.machine.gpus:
            raise InputError(
                f"Tier {self.tier.name} needs a GPU, and torch finds none on this machine.\n"
                "--dry-run lists its runs, and --smoke tries its pipeline on the CPU."
            )

    def data_folder(self) -> Path:
        """Where a reproduction keeps what it prepares."""
        save_manifest(self.out, replace(self.manifest, changes=[]))
        (self.out / "data").mkdir(exist_ok=True)
        return self.out / "data"

    def plan(self, prepared: Overrides | None = None, compare: bool = True) -> list[Job]:
        """Resolve every config, and list the jobs seed by seed, so that more seeds leave each job's index as it was."""
        cells = [replace(cell, overrides=self._overrides(cell, prepared or [])) for cell in self.cells]
        timed = not (self.options.smoke or self.options.overrides)
        groups = [
            Group(cell.variant, cell.task, config, cell.seeds, seconds=cell.seconds if timed else None, chosen=chosen)
            for cell, (config, chosen) in zip(cells, processes.call("resolve_with_choices", cells), strict=True)
        ]
        places = [(place, number) for number, group in enumerate(groups) for place in range(len(group.seeds))]
        jobs = [Job(groups[number], groups[number].seeds[place], self.out) for place, number in sorted(places)]
        self.manifest.groups = groups
        if compare:
            merge_into(self.out, self.manifest)
        return jobs if self.options.index is None else [jobs[self.options.index]]

    def _overrides(self, cell: Cell, prepared: Overrides) -> Overrides:
        on_cpu: Overrides = [("trainer.accelerator", "cpu")]
        overrides = [*on_cpu * (self.tier.device == "cpu"), *cell.overrides, *prepared]
        if self.design.folder:
            overrides.append(("python_path+", str(self.design.folder)))
        if self.options.smoke:
            overrides += [*SMOKE, *on_cpu * (not self.machine.gpus), *cell.smoke]
        data = (self.options.data or self.out / "data").resolve()
        return [(key, _with_data(value, data)) for key, value in overrides + self.options.overrides]

    def rerun_jobs(self, claims: dict[str, set[tuple[str, str]]]) -> list[Job]:
        """Fresh seeds for the variants and tasks of each of `claims`. They are fixed, so there is only one rerun."""
        self.manifest.reruns = sorted({*self.manifest.reruns, *claims})
        jobs = []
        for group in self.manifest.groups:
            if any((group.variant, group.task) in pairs for pairs in claims.values()):
                start = (max(group.seeds) // RERUN_OFFSET + 1) * RERUN_OFFSET
                group.rerun_seeds = group.rerun_seeds or list(range(start, start + len(group.seeds)))
                jobs += [Job(group, seed, self.out) for seed in group.rerun_seeds]
        return jobs

    def run(self, jobs: list[Job], check: bool = True) -> dict[Job, str]:
        """Check every variant, then run what is missing. Return the jobs that did not complete, with the reasons."""
        pending = [job for job in jobs if not job.complete]
        if pending and check:
            processes.call("validate_all", {f"{j.group.variant} on {j.group.task}": j.group.config for j in pending})
        save_manifest(self.out, self.manifest)
        done = f", of which {len(jobs) - len(pending)} are already done" if len(pending) < len(jobs) else ""
        print(f"{len(jobs)} run(s){done}, in {self.out}", file=sys.stderr, flush=True)
        return Runner(jobs, self.machine, self.options.keep_replay).run() if pending else {}

    def describe(self, jobs: list[Job]) -> str:
        """For --dry-run."""
        pending, lines = [job for job in jobs if not job.complete], []
        for group in {id(job.group): job.group for job in jobs}.values():
            seeds = [job.seed for job in jobs if job.group is group]
            each = f", about {duration(group.seconds)} each" if group.seconds else ""
            steps = f"{group.config['data']['steps']:,} steps"
            lines.append(f"  {group.variant} on {group.task}: {len(seeds)} seed(s) of {steps}{each}")
        indexes = f" (--index 0 to {len(jobs) - 1})" if self.options.index is None else ""
        steps_left = sum(job.group.config["data"]["steps"] for job in pending)
        lines.append(f"{len(jobs)} run(s){indexes}; {len(pending)} still to do, of {steps_left:,} steps in all.")
        if pending and all(job.group.seconds for job in pending):
            seconds = [job.group.seconds or 0 for job in pending]
            shared = [(job.group.seconds or 0) / self.machine.side_by_side(job.group.config) for job in pending]
            lines.append(f"Estimated cost: {duration(sum(seconds))} one after another.")
            if self.tier.device == "cpu" or self.machine.gpus:
                lines[-1] = lines[-1][:-1] + f", and {duration(max(sum(shared), *seconds))} on this machine."
        elif pending:
            lines.append("No time is estimated for these runs; a study.yaml can state the seconds that each takes.")
        if self.tier.cost:
            lines.append(f"Stated cost of the whole tier: {self.tier.cost}")
        return "\n".join(lines)
