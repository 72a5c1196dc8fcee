"""Runs RLPD's study: records or finds its data, and draws the values with and without LayerNorm."""

import sys
from pathlib import Path

from research.cli import main
from research.core.errors import InputError

HERE = Path(__file__).parent
TASK_WITH_DATA = "HalfCheetah with data"
VALUE_TASK = "unshifted maze"
VALUE_CURVES = ("rlpd", "rlpd without LayerNorm")


def prepare(options, folder):
    import prior_data

    if options.tier == "paper":
        if options.data is None and not options.smoke:
            raise InputError(f"The paper tier needs --data DIR, with the datasets that {HERE / 'README.md'} lists.")
        if options.data is None:
            prior_data.record_stand_ins(folder)
    elif options.data is not None:
        raise InputError(f"The {options.tier} tier needs no data of yours, so it takes no --data.")
    elif options.tier == "gpu":
        prior_data.record_halfcheetah(folder, options.smoke)
    elif options.tier == "published" and (not options.tasks or TASK_WITH_DATA in options.tasks):
        prior_data.record_small_halfcheetah(folder, options.smoke)
    elif options.tier == "cpu":
        prior_data.record_demonstrations(folder)


def figures(results):
    if not all(results.of(variant, VALUE_TASK) for variant in VALUE_CURVES):
        return {}
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    figure.set_label("The critics' mean value on the maze with unshifted rewards, one line for each seed.")
    axes = figure.subplots()
    axes.set_yscale("symlog", linthresh=1)
    axes.yaxis.set_major_formatter("{x:g}")
    for variant, colour in zip(VALUE_CURVES, ("C0", "C3"), strict=True):
        for place, run in enumerate(results.of(variant, VALUE_TASK)):
            axes.plot(*run.curve("metrics", "q"), color=colour, alpha=0.7, label=None if place else variant)
    axes.axhline(1, color="grey", linestyle="--", label="the largest true value")
    axes.set(xlabel="agent steps", ylabel="mean Q of a training batch")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return {"values": figure}


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(HERE), *sys.argv[1:]]))
