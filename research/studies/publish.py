"""Copying what a finished study found into `results/NAME/TIER/`: small files, with nothing of this machine's paths."""

import datetime
import io
import json
import logging
import operator
import tempfile
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from PIL import Image

from research.core.errors import InputError, RunError
from research.studies.analysis import Analysis
from research.studies.claims import WITHDRAWN
from research.studies.design import Tier
from research.studies.formats import FORMAT, MANIFEST, PROVENANCE, check_target, read_provenance
from research.studies.manifest import folder_name
from research.studies.rejudge import judge_stored
from research.studies.report import FigureHook, write_report
from research.studies.results import Results
from research.studies.scoreboard import Row, read_rows, standing_rows, write_scoreboard
from research.studies.tidy import CURVE_COLUMNS, curve_rows, score_rows
from research.studies.verdicts import NOT_COMPARABLE, judge_all, tasks_of, write_verdicts
from research.util.sheets import sheet_text

log = logging.getLogger(__name__)

MAX_BYTES = 290_000
ORIGIN_KEYS = ("commit", "versions", "hardware")


def check_part(tasks: list[str], target: Path) -> None:
    """Some of a tier's tasks may be published if they cut through nothing that was published before."""
    for whole in (part["tasks"] for part in _parts(target)):
        if not set(whole).isdisjoint(tasks) and not set(whole) <= set(tasks):
            raise InputError(
                f"{target} has figures of {', '.join(whole)} together. To publish one, give --tasks all of them."
            )


def publish_study(analysis: Analysis, out: Path, images: list[Path], target: Path) -> None:
    """A whole tier, in place of all that the target held."""
    manifest = analysis.results.manifest
    _check_complete(analysis.results, {task for tasks in manifest.planned.values() for task in tasks}, out)
    files = {
        "scores.csv": _table(_scores(analysis, out)),
        "verdicts.csv": (out / "verdicts.csv").read_bytes(),
        "curves.csv": _curves(analysis, []),
    }
    _write(target, files | _figures(images), manifest.name, manifest.tier, _facts(analysis.results))
    write_scoreboard(target.parents[1])


def publish_part(results: Results, tier: Tier, hook: FigureHook | None, out: Path, target: Path) -> None:
    """Some of a tier's tasks. The rows and the figures of its other tasks stay as they were published."""
    manifest, tasks = results.manifest, results.tasks
    check_part(tasks, target)
    _check_complete(results, tasks, out)
    reach = {claim.claim: set(tasks_of(claim, manifest.planned)) for claim in results.claims}
    _check_wider_claims(results, reach)
    analysis = Analysis(results)
    kept = [part for part in _parts(target) if set(part["tasks"]).isdisjoint(tasks)]
    kept_tasks = {task for part in kept for task in part["tasks"]}

    def kept_rows(name: str) -> list[Row]:
        return [row for row in read_rows(target / name) if row["task"] in kept_tasks] if kept else []

    # A claim that reaches into a kept task keeps its stored row, so that a change to it since then is noticed.
    fresh = {name for name, needed in reach.items() if needed & set(tasks) and not needed & kept_tasks}
    ours = [each for each in analysis.verdicts if each.claim.claim in fresh]
    stored = {row["claim"]: row for row in standing_rows(target / "verdicts.csv")} if kept else {}
    files = {"scores.csv": _table([*kept_rows("scores.csv"), *_scores(analysis, out)])}
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / manifest.name / manifest.tier
        images = write_report(analysis, draft, hook)
        figures = {f"{folder_name(' '.join(tasks))}-{name}": content for name, content in _figures(images).items()}
        # Judged again as one table, because primary claims share their level across the tier.
        (draft / "scores.csv").write_bytes(files["scores.csv"])
        rows = stored | {each.claim.claim: each.row() for each in ours}
        (draft / "verdicts.csv").write_bytes(_table(list(rows.values())))
        try:
            write_verdicts(judge_stored(draft, tier, results.claims), draft)
        except InputError as error:
            raise InputError(f"Not published: {str(error).replace(str(draft), str(target))}") from error
        files["verdicts.csv"] = (draft / "verdicts.csv").read_bytes()
    files["curves.csv"] = _curves(analysis, kept_rows("curves.csv"))
    files |= {name: (target / name).read_bytes() for part in kept for name in part["figures"]} | figures
    facts = _facts(results)
    facts["reruns"] = [each.claim.claim for each in ours if each.claim.claim in manifest.reruns]
    parts = [*kept, {"tasks": tasks, "date": datetime.date.today().isoformat(), **facts, "figures": sorted(figures)}]
    totals = {key: reduce(operator.add, (part[key] for part in parts)) for key in facts}
    _write(target, files, manifest.name, manifest.tier, totals | {"parts": parts})
    write_scoreboard(target.parents[1])


def _parts(target: Path) -> list[dict[str, Any]]:
    """The record of each --publish whose results the folder holds."""
    provenance = read_provenance(target)
    if provenance is None or not (target / "scores.csv").exists():
        return []
    if "parts" in provenance:
        return provenance["parts"]
    tasks = list(dict.fromkeys(row["task"] for row in read_rows(target / "scores.csv")))
    facts = {key: provenance[key] for key in ("date", "runs", "train_seconds", "reruns", "origins")}
    return [{"tasks": tasks, **facts, "figures": [name for name in provenance["files"] if not name.endswith(".csv")]}]


def _check_complete(results: Results, tasks: Collection[str], out: Path) -> None:
    if unfit := [run for run in results.runs if not run.complete or run.extended]:
        raise RunError(f"Not published: {len(unfit)} run(s) are unfinished or extended, such as {unfit[0].name}.")
    ran = {(group.variant, group.task): set(group.seeds) for group in results.manifest.groups}
    planned = results.manifest.planned
    if ran != {(name, task): set(seeds) for name in planned for task, seeds in planned[name].items() if task in tasks}:
        raise InputError(f"Not published: {out} holds other variants, tasks or seeds than study.yaml states.")


def _check_wider_claims(results: Results, reach: dict[str, set[str]]) -> None:
    """A claim that needs other tasks too is judged later, from scores alone. So these runs' configs are checked now."""
    manifest, here = results.manifest, set(results.tasks)
    wider = [raw for raw in manifest.claims if reach[raw["claim"]] & here and reach[raw["claim"]] - here]
    planned = {name: {task: tasks[task] for task in here & tasks.keys()} for name, tasks in manifest.planned.items()}
    for each in judge_all(Results(replace(manifest, planned=planned, claims=wider), results.runs)):
        if each.verdict == NOT_COMPARABLE and each.claim.comparable and each.claim.role != WITHDRAWN:
            raise InputError(f"Not published: these runs do not fit claim {each.claim.claim!r}. {each.notes[0]}")


def _table(rows: list[dict[str, Any]]) -> bytes:
    return sheet_text(list(dict.fromkeys(column for row in rows for column in row)), rows).encode()


def _scores(analysis: Analysis, out: Path) -> list[dict[str, Any]]:
    return [{key: row[key] for key in row if key not in ("run", "error")} for row in score_rows(analysis, out)[1]]


def _curves(analysis: Analysis, kept: list[Row]) -> bytes:
    for points in (40, 20, 10, 5, 2):
        content = sheet_text(CURVE_COLUMNS, [*kept, *curve_rows(analysis, points)]).encode()
        if len(content) <= MAX_BYTES:
            break
    return content


def _figures(images: list[Path]) -> dict[str, bytes]:
    return _read([path.with_suffix(suffix) for path in images for suffix in (".png", ".pdf")])


def _facts(results: Results) -> dict[str, Any]:
    origins = [{key: run.summary.get(key) for key in ORIGIN_KEYS} for run in results.runs]
    distinct = {json.dumps(origin): origin for origin in origins}.values()
    return {
        "runs": len(results.runs),
        "train_seconds": round(sum(run.summary["train_seconds"] for run in results.runs)),
        "reruns": results.manifest.reruns,
        "origins": [each | {"runs": origins.count(each)} for each in distinct],
    }


def publish_benchmark(name: str, tier: str, out: Path, machine: dict[str, Any], target: Path) -> None:
    """Everything that the benchmark left directly in its folder, by way of tables and figures."""
    suffixes = (".csv", ".md", ".json", ".png", ".pdf")
    files = _read([path for path in sorted(out.iterdir()) if path.suffix in suffixes and path.name != MANIFEST])
    if not files:
        raise RunError(f"Not published: the benchmark left no table or figure in {out}.")
    _write(target, files, name, tier, {"origins": [{key: machine[key] for key in ORIGIN_KEYS}]})


def _read(paths: list[Path]) -> dict[str, bytes]:
    files = {}
    for path in paths:
        content = _small_png(path) if path.suffix == ".png" else path.read_bytes()
        if len(content) <= MAX_BYTES:
            files[path.name] = content
        else:
            log.warning(f"{path.name} is left out: it is over {MAX_BYTES // 1000} kB.")
    return files


def _small_png(path: Path) -> bytes:
    content, scale = path.read_bytes(), 1.0
    while len(content) > MAX_BYTES:
        with Image.open(path) as image:
            size = (round(image.width * scale), round(image.height * scale))
            image.convert("RGB").resize(size).quantize(128).save(buffer := io.BytesIO(), "png", optimize=True)
        content, scale = buffer.getvalue(), scale * 0.8
    return content


def _write(target: Path, files: dict[str, bytes], name: str, tier: str, facts: dict[str, Any]) -> None:
    check_target(target)
    provenance = {"format": FORMAT, "command": f"research reproduce {name} --tier {tier}"}
    provenance |= {"date": datetime.date.today().isoformat(), **facts, "files": sorted(files)}
    try:
        target.mkdir(parents=True, exist_ok=True)
        earlier = (read_provenance(target) or {}).get("files", [])
        for path in target.iterdir():
            if path.name in earlier:
                path.unlink()
        for file, content in ({PROVENANCE: (json.dumps(provenance, indent=2) + "\n").encode()} | files).items():
            (target / file).write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot publish to {target}: {error}.") from error
