"""Runs PPO's study, and draws the paper's table of objectives beside ours."""

import csv
import sys
from pathlib import Path

from research.cli import main

HERE = Path(__file__).parent


def normalised_scores(results, variants):
    """Each variant's mean over runs and tasks, on the paper's scale: a random policy is 0, and a task's best run 1."""
    by_variant = {variant: [] for variant in variants}
    for task in (task for task in results.tasks if results.of(variants[0], task)):
        random = results.manifest.references[task][0]
        runs = [run for variant in variants for run in results.of(variant, task)]
        scores = [random if run.summary.get("status") == "diverged" or run.score is None else run.score for run in runs]
        span = max(scores) - random
        for run, score in zip(runs, scores, strict=True):
            by_variant[run.variant].append((score - random) / span if span > 0 else 0.0)
    return [sum(scores) / len(scores) for scores in by_variant.values()]


def figures(results):
    with open(HERE / "objectives.csv", encoding="utf-8") as file:
        published = {row["variant"]: float(row["score"]) for row in csv.DictReader(file)}
    if not published.keys() <= set(results.variants):
        return {}
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    figure.set_label("The objectives on the MuJoCo tasks, beside Table 1 of the paper.")
    axes, variants = figure.subplots(), list(published)
    axes.plot(published.values(), variants, "o", fillstyle="none", label="paper")
    axes.plot(normalised_scores(results, variants), variants, "x", label="here")
    axes.set(xlabel="mean score: a random policy is 0, and a task's best run 1")
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return {"objectives": figure}


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(HERE), *sys.argv[1:]]))
