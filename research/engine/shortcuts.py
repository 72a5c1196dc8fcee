"""Which shortcuts a run takes. The config alone decides, and never a timing, so that a seed repeats."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import torch

from research.core.policy import Policy
from research.engine import watchers
from research.engine.compile import Guarded
from research.engine.cuda_graphs import cuda_graph
from research.engine.graph import Backend
from research.engine.guarded_modules import CompiledParts, GuardedPolicy, act, forward, parts_of
from research.engine.inductor import inductor, missing_compiler
from research.engine.torchscript import torchscript
from research.methods import Method
from research.sources import Source

log = logging.getLogger(__name__)

Compile = bool | Literal["auto"]

# From about these counts on, the time saved pays for the time spent, on a CPU with an empty cache.
TRACE_FROM_CALLS = {"update": 1_000, "sampling": 2_500, "acting": 2_500}
COMPILE_FROM_UPDATES = 15_000
COMPILE_FROM_REPLAYED_STEPS = 7_000_000
COMPILE_FROM_ACTIONS = 100_000

BACKENDS: dict[str, Backend] = {
    "traced": torchscript,
    "compiled": inductor,
    "compiled in parts": inductor,
    "CUDA graph": cuda_graph,
    "compiled CUDA graph": partial(cuda_graph, compiler=inductor),
}
VARIANTS, VARIANTS_OF_A_PART = 8, 32
TORCH_WITH_GRAPHS = "2.13"  # earlier ones cannot trace backward, and later ones change the private parts that we use


def torch_has_graphs() -> bool:
    return torch.__version__.startswith(f"{TORCH_WITH_GRAPHS}.")


class Workload(NamedTuple):
    updates: int
    replayed_steps: int
    actions: int  # calls of the policy on one rank
    samples_in_numpy: bool


class Shortcuts:
    """`modes` gives each shortcut's state: "on", a key of `BACKENDS`, or "off: REASON"."""

    def __init__(self, method: Method, source: Source, workload: Workload, fast: bool, compiles: Compile) -> None:
        self.method, self.source, self.workload = method, source, workload
        self.guarded: dict[str, list[Guarded]] = {"update": [], "sampling": [], "acting": []}
        self.modes = dict.fromkeys(["plain_loop", *self.guarded], "off: data.fast is false")
        self.makes_updates = False  # the engine, and not Lightning, goes backward and steps the optimiser
        self._saved: dict[str, Any] = {}
        if not fast:
            return
        self._wants_compile, self._on_gpu = compiles, self.method.device.type == "cuda"
        why_lightning_updates = watchers.why_lightning_updates(method.trainer)
        why_watched = why_lightning_updates or watchers.why_every_update_is_watched(method.trainer)
        self.makes_updates = not why_lightning_updates
        self.modes = {
            "plain_loop": f"off: {why_watched}" if why_watched else "on",
            "update": (update := self._update_mode(why_lightning_updates)),
            "sampling": self._sampling_mode(compiles=update == "compiled"),
            "acting": self._acting_mode(),
        }
        if not torch_has_graphs():
            self.modes |= dict.fromkeys(self.guarded, f"off: it needs torch {TORCH_WITH_GRAPHS}")

    def _update_mode(self, why_lightning_updates: str | None) -> str:
        method, trainer = self.method, self.method.trainer
        if not method.capturable:
            return f"off: {type(method).__name__} is not capturable"
        if torch.is_anomaly_enabled():
            return "off: anomaly detection is on"
        updates, replayed_steps = self.workload.updates, self.workload.replayed_steps
        compiles = self._compiles(updates >= COMPILE_FROM_UPDATES or replayed_steps >= COMPILE_FROM_REPLAYED_STEPS)
        why_not_whole = why_lightning_updates or ("there are several ranks" if trainer.world_size > 1 else None)
        if not (why_not_whole or method.compiles_whole or self._on_gpu):
            why_not_whole = f"{type(method).__name__} compiles only in parts, in a long run or with run.compile true"
        if why_not_whole:
            can_compile_parts = compiles and method.device_mesh is None and any(parts_of(method))
            return "compiled in parts" if can_compile_parts else f"off: {why_not_whole}"
        period = trainer.log_every_n_steps  # type: ignore[attr-defined]
        return self._mode("update", compiles and method.compiles_whole, updates - (updates // period if period else 0))

    def _sampling_mode(self, compiles: bool) -> str:
        if not self.method.capturable:
            return f"off: {type(self.method).__name__} is not capturable"
        if self.method.trainer.world_size > 1:
            return "off: there are several ranks"
        if self.workload.samples_in_numpy and not self._on_gpu:
            return "off: the sampler works in NumPy"
        return self._mode("sampling", compiles, self.workload.updates)

    def _acting_mode(self) -> str:
        source, calls = self.source, self.workload.actions
        if not source.interactive:
            return "off: nothing acts in an environment"
        if not source.in_process:  # what a worker compiles, or gives up on, could not be kept in a checkpoint
            on_gpu = self._on_gpu and getattr(source, "share_device", False)
            return self._mode("acting", False, calls, on_gpu)
        return self._mode("acting", self._compiles(calls >= COMPILE_FROM_ACTIONS), calls)

    def _mode(self, name: str, compiles: bool, calls: int, on_gpu: bool | None = None) -> str:
        on_gpu = self._on_gpu if on_gpu is None else on_gpu
        if compiles:
            return "compiled CUDA graph" if on_gpu else "compiled"
        if calls < TRACE_FROM_CALLS[name]:
            return "off: the run is too short to gain"
        return "CUDA graph" if on_gpu else "traced"

    def _compiles(self, is_long: bool) -> bool:
        wanted = is_long if self._wants_compile == "auto" else self._wants_compile
        if wanted and (missing := missing_compiler(self._on_gpu)):
            log.warning(f"The run goes on uncompiled, since {missing}.")
            wanted = self._wants_compile = False
        return bool(wanted)

    def guard(self, name: str, function: Callable[..., Any], compiles: bool = True) -> Callable[..., Any]:
        """`function`, behind the shortcut that `name` takes as a whole. Unless it `compiles`, it is only traced."""
        if self.modes[name] not in BACKENDS or self.modes[name] == "compiled in parts":
            return function
        stages = len(self.method.update_stages(self.method.cycle - 1))
        mode = "traced" if self.modes[name] == "compiled" and not compiles else self.modes[name]
        return self._guarded(name, function, VARIANTS + self.method.cycle * stages, mode)

    def _guarded(self, name: str, function: Callable[..., Any], max_variants: int, mode: str = "") -> Guarded:
        title = "the update" if name == "update" else name
        self.guarded[name].append(Guarded(title, function, BACKENDS[mode or self.modes[name]], max_variants))
        self._restore(name)
        return self.guarded[name][-1]

    def guard_policy(self, policy: Policy) -> Policy:
        if self.modes["acting"] not in BACKENDS:
            return policy
        return GuardedPolicy(policy, self._guarded("acting", act, VARIANTS))

    def begin_round(self) -> None:
        """The method's own code has run since the last action, and may have changed anything."""
        for guarded in self.guarded["acting"]:
            guarded.latest = None

    def guard_parts(self) -> CompiledParts:
        kinds = dict.fromkeys(map(type, parts_of(self.method))) if self.modes["update"] == "compiled in parts" else {}
        return CompiledParts(
            self.method, {kind: self._guarded("update", forward, VARIANTS_OF_A_PART) for kind in kinds}
        )

    def is_on(self, name: str) -> bool:
        """Whether `name` runs as one graph."""
        whole = self.modes[name] in BACKENDS and self.modes[name] != "compiled in parts"
        return whole and not any(each.reason_off for each in self.guarded[name])

    def is_compiled(self, name: str) -> bool:
        return self.modes[name].startswith("compiled")

    @property
    def seconds(self) -> float:
        """Spent by this process on tracing and compiling."""
        return sum(each.seconds for guarded in self.guarded.values() for each in guarded)

    def describe(self) -> dict[str, str]:
        """`modes`, with each shortcut that was given up since."""
        modes = dict(self.modes)
        for name, own in self.guarded.items():
            for reason in filter(None, (each.reason_uncaptured for each in own)):
                modes[name] = "compiled" if self.is_compiled(name) else f"off: {reason.rstrip('.')}"
            for reason in filter(None, (each.reason_off for each in own)):
                modes[name] = f"off: {reason.rstrip('.')}"
        return modes

    def in_words(self) -> str:
        """One line, in which the shortcuts that share a mode stand together."""
        names: dict[str, list[str]] = {}
        for name, mode in self.describe().items():
            names.setdefault(mode, []).append(name.replace("_", " "))
        return f"Shortcuts: {'; '.join(', '.join(each) + ' ' + mode for mode, each in names.items())}."

    def state_dict(self) -> dict[str, Any]:
        """Compiled code rounds in its own way, so a resumed run must give it up at the same update."""
        return {
            name: [{"signatures": sorted(each.signatures), "reason_off": each.reason_off} for each in guarded]
            for name, guarded in self.guarded.items()
            if self.is_compiled(name)
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._saved = saved
        for name in saved:
            self._restore(name)

    def _restore(self, name: str) -> None:
        for guarded, state in zip(self.guarded[name], self._saved.get(name, ()), strict=False):
            if self.is_compiled(name) and not guarded.reason_off:
                guarded.signatures |= set(state["signatures"])
                if state["reason_off"]:
                    guarded.turn_off(state["reason_off"])
