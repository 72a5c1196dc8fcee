"""Runs PPO's study. It draws the paper's table of objectives beside ours, and CleanRL's curve on Pong beside ours."""

import csv
import sys
from pathlib import Path

from research.cli import main
from research.studies.curves import thin

HERE = Path(__file__).parent
PONG = "Pong demonstration"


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


def objectives_figure(results):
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


def pong_figure(results):
    if not results.of("clipped", PONG):
        return {}
    from matplotlib.figure import Figure

    with open(HERE / "published_curves.csv", encoding="utf-8") as file:
        cleanrl = {int(row["env_steps"]): float(row["value"]) for row in csv.DictReader(file) if row["task"] == PONG}
    figure = Figure(figsize=(6, 4), layout="constrained")
    figure.set_label("PPO on Pong from pixels. Our line is the mean of the games in each twentieth of training.")
    axes = figure.subplots()
    for run in results.of("clipped", PONG):
        games = run.curve("training", "return")
        axes.plot(*games, ".", color="C0", alpha=0.25, markersize=3)
        axes.plot(*thin(*games, points=20), color="C0", label=f"here, seed {run.seed}")
    axes.plot(cleanrl.keys(), cleanrl.values(), "--", color="black", label="CleanRL, the mean of its seeds")
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1e6:g}M")
    axes.set(xlabel="agent steps", ylabel="training return: above 0, the game is won", ylim=(-22, 22))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return {"pong": figure}


def figures(results):
    return objectives_figure(results) | pong_figure(results)


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(HERE), *sys.argv[1:]]))
