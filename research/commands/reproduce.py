import argparse
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from research.commands.options import count
from research.commands.study_options import add_study_options, print_memory, raise_problems, split_all, study_options
from research.core.errors import InputError
from research.studies.design import Design, Tier, read_design
from research.studies.formats import check_target
from research.studies.reproductions import find_reproduction, load_hooks

if TYPE_CHECKING:
    from research.studies.claims import Claim


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> int:
    add = parser.add_argument
    add("name", metavar="NAME", help="a name from `research list`, or a folder that holds study.yaml")
    add("--tier", metavar="T", help="quick, cpu, published, gpu or paper; by default cpu")
    add_study_options(parser)
    add("--steps", type=count, metavar="N", help="another budget, which makes every claim not comparable")
    add("--data", type=Path, metavar="DIR", help="your own copy of the data, for a tier whose README asks for one")
    add("--strict", action="store_true", help="exit 1 unless every claim that counts is reproduced")
    add("--rerun-inconclusive", action="store_true", help="add seeds to inconclusive claims, up to their next look")
    add("--publish", nargs="?", const="results", metavar="DIR", help="copy the results to DIR/NAME/TIER (results/)")
    add("--rejudge", nargs="?", const="results", metavar="DIR", help="judge DIR/NAME/TIER again, and run nothing")
    options = parser.parse_args(arguments)
    options.data = options.data and options.data.expanduser()
    if options.data and not options.data.is_dir():
        raise InputError(f"--data names {options.data}, which is not a folder.")
    options.tasks = options.tasks and split_all(options.tasks)
    folder = find_reproduction(options.name)
    design = read_design(folder / "study.yaml")
    tier = design.tier(options.tier)
    options.tier = tier.name
    if options.rejudge is not None:
        return _rejudge(design, tier, folder, options)
    suffix = "-smoke" * options.smoke + (f"-{options.steps}-steps" if options.steps else "")
    out = Path(options.out or Path("runs") / f"{design.name}-{tier.name}{suffix}").expanduser()
    target = _target(options, design, tier)
    if options.rerun_inconclusive and options.index is not None:
        raise InputError("--rerun-inconclusive needs the whole study's verdicts, so it cannot go with --index.")
    print(f"{design.title}\nTier {tier.name}{f': {tier.cost}' * bool(tier.cost)}", file=sys.stderr, flush=True)
    run = _reproduce if tier.cells else _benchmark
    return run(design, tier, folder, options, out, target)


def _is_given(options: argparse.Namespace, name: str) -> bool:
    return getattr(options, name) is not None and getattr(options, name) is not False


def _target(options: argparse.Namespace, design: Design, tier: Tier) -> Path | None:
    if options.publish is None:
        return None
    for name in ("smoke", "seeds", "steps", "index", *["tasks"] * (not tier.cells)):
        if _is_given(options, name):
            raise InputError(f"--publish takes the runs as they are stated, so it cannot go with --{name}.")
    check_target(target := Path(options.publish).expanduser() / design.name / tier.name)
    return target


def _claims(design: Design, tier: Tier, folder: Path) -> list["Claim"]:
    from research.studies.claims import read_claims

    if not (folder / "expected.csv").exists():
        raise InputError(f"{folder} has no expected.csv. For a study without claims, use research ablate.")
    return [claim for claim in read_claims(folder / "expected.csv", design) if claim.tier == tier.name]


def _rejudge(design: Design, tier: Tier, folder: Path, options: argparse.Namespace) -> int:
    from research.studies.rejudge import rejudge
    from research.studies.report import print_verdicts
    from research.studies.verdicts import all_reproduced

    for name in ("smoke", "tasks", "seeds", "steps", "index", "out", "dry_run", "publish", "rerun_inconclusive"):
        if _is_given(options, name):
            raise InputError(
                f"--rejudge reads a whole published tier, so it cannot go with --{name.replace('_', '-')}."
            )
    published = Path(options.rejudge).expanduser() / design.name / tier.name
    verdicts = rejudge(published, tier, _claims(design, tier, folder))
    print_verdicts(verdicts, published)
    return int(options.strict and not all_reproduced(verdicts))


def _reproduce(
    design: Design, tier: Tier, folder: Path, options: argparse.Namespace, out: Path, target: Path | None
) -> int:
    from research.studies.study import Study

    claims = _claims(design, tier, folder)
    overrides = [("steps", options.steps)] if options.steps else []
    study = Study(design, tier, out, study_options(options, overrides=overrides, data=options.data), claims)
    if options.dry_run:
        print(study.describe(study.plan(compare=False)))
        if tier.device != "cpu" and not options.smoke:
            foresee = load_hooks(folder).get("foresee")
            print_memory(study.manifest.groups, foresee and partial(foresee, options))
        return 0

    # Imported now, while the fork server is still importing torch.
    from research.studies.analysis import Analysis
    from research.studies.publish import check_part, publish_part, publish_study
    from research.studies.report import print_report, write_report
    from research.studies.results import gather
    from research.studies.verdicts import all_reproduced, next_looks

    results = partial(gather, [out], accept_changes=options.accept_changes)
    study.require_hardware()
    if target and options.tasks:
        check_part(options.tasks, target)
    hooks = load_hooks(folder)
    prepared = hooks["prepare"](options, study.data_folder()) if "prepare" in hooks else None
    problems = study.run(study.plan(list((prepared or {}).items())))
    if options.index is not None:
        raise_problems(problems)
        print(f"Run {options.index} is done. When all are, judge them with: research report {out}")
        return 0
    looks = next_looks(results().only(options.tasks)) if options.rerun_inconclusive else {}
    if options.rerun_inconclusive and not looks:
        print("No inconclusive claim has a look left, so no seeds are added.", file=sys.stderr)
    if added := study.rerun_jobs(looks):
        problems |= study.run(added)
    analysis = Analysis(results())
    images = write_report(analysis, out, hooks.get("figures"))
    print_report(analysis, out, images)
    raise_problems(problems)
    if target:
        if options.tasks:
            publish_part(results().only(options.tasks), tier, hooks.get("figures"), out, target)
        else:
            publish_study(analysis, out, images, target)
        print(f"Published: {target}")
    return int(options.strict and not all_reproduced(analysis.verdicts))


def _benchmark(
    design: Design, tier: Tier, folder: Path, options: argparse.Namespace, out: Path, target: Path | None
) -> int:
    """A tier without runs belongs to its `run.py`."""
    if options.dry_run:
        print(f"This tier is a benchmark, not a grid of runs. Stated cost: {tier.cost or 'none'}")
        return 0

    from research.studies.manifest import save_manifest
    from research.studies.processes import call
    from research.studies.study import Options, Study

    hooks = load_hooks(folder)
    if "benchmark" not in hooks:
        raise InputError(f"Tier {tier.name} names no config, and {folder / 'run.py'} defines no benchmark().")
    study = Study(design, tier, out, Options(smoke=options.smoke))
    study.require_hardware()
    save_manifest(out, study.manifest)
    status = hooks["benchmark"](options, out) or 0
    if target and not status:
        from research.studies.publish import publish_benchmark

        publish_benchmark(design.name, tier.name, out, call("describe_machine"), target)
        print(f"Published: {target}")
    return status
