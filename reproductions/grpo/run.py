"""Runs GRPO's study, and draws what each variant learned of the format and of the task."""

import sys
from pathlib import Path

from research.cli import main
from research.core.errors import InputError

MARKS = (("format", "x", -0.12, "begins with a number"), ("reward", "o", 0.12, "right"))


def prepare(options, folder):
    from research.datasets.text import write_rows
    from research.nets.language.stand_in import write_model

    if options.tier == "paper" and not options.data:
        if not options.smoke:
            raise InputError("This tier needs GSM8K. Give --data DIR, a folder with its train.jsonl and test.jsonl.")
        rows = [{"question": f"What is twice {n}?", "answer": f"{n} + {n} = {2 * n}\n#### {2 * n}"} for n in range(8)]
        write_rows(folder / "train.jsonl", rows[:6])
        write_rows(folder / "test.jsonl", rows[6:])
    if not options.smoke:
        return {}
    return {"model.pretrained": write_model(folder.resolve() / "model"), "model.chat_template": "plain"}


def figures(results):
    from matplotlib.figure import Figure

    if not all("format" in run.summary.get("evaluation", {}) for run in results.runs):
        return {}
    figure = Figure(figsize=(1.5 + 5 * len(results.tasks), 3.5), layout="constrained")
    figure.set_label("The format and the task, on unseen sums. Each mark is one seed.")
    panels = figure.subplots(1, len(results.tasks), squeeze=False)[0]
    for axes, task in zip(panels, results.tasks, strict=True):
        variants = [variant for variant in results.variants if results.of(variant, task)]
        runs = [run for run in results.runs if run.task == task]
        for metric, marker, shift, label in MARKS:
            shares = [run.summary["evaluation"][metric] for run in runs]
            places = [variants.index(run.variant) + shift for run in runs]
            axes.plot(shares, places, marker, fillstyle="none", label=label)
        axes.set_yticks(range(len(variants)), variants)
        axes.set(title=task, xlabel="share of sampled answers", xlim=(-0.03, 1.03))
        axes.invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return {"format_and_task": figure}


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(Path(__file__).parent), *sys.argv[1:]]))
