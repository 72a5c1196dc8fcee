"""Times us beside a peer in one run. Every measurement has a fresh process, and the two sides take turns."""

import csv
import importlib
import json
import math
import sys
from pathlib import Path
from statistics import median

from measuring import COLUMNS, REPEATS, call, race, row

from research.cli import main
from research.files import write_text

RACES = [  # tier, work, our function, the other side's, its name, agent steps, steps for --smoke, target ratio
    ("cpu", "DQN on CartPole", "dqn", "dqn_peer", "Stable-Baselines3", 60_000, 300, 2),
    ("cpu", "PPO on HalfCheetah", "ppo", "ppo_peer", "Stable-Baselines3", 16_384, 2048, 2),
    ("cpu", "Recurrent PPO on CartPole", "recurrent_ppo", "recurrent_ppo_peer", "sb3-contrib", 1024, 128, 3),
    ("gpu", "PPO on Pong, 8 environments", "atari_ppo", "atari_ppo_peer", "Stable-Baselines3", 65_536, 64, 5),
    ("gpu", "Asynchronous PPO on Pong", "asynchronous_atari_ppo", "bare_emulator", "the emulator", 786_432, 256, 0.8),
]
R2D2_UPDATE = "R2D2 update at the paper's size"


def races(tier, smoke):
    for own_tier, work, ours, theirs, other, steps, smoke_steps, target in RACES:
        if own_tier == tier:
            steps, repeats = (smoke_steps, 1) if smoke else (steps, REPEATS)
            yield race(work, f"races.{ours}", f"races.{theirs}", other, steps, target, repeats)
        elif tier == "cpu":
            yield row(work, [], f"× {other}", at_least=target)


def cpu_costs(smoke):
    yield row(R2D2_UPDATE, [], "ms", at_most=8)
    yield row("Atari replay", [call("costs.atari_bytes_per_step")], "bytes a step", at_most=7500)
    sizes, repeats = ((1000, 10_000), 1) if smoke else ((100_000, 10_000_000), REPEATS)
    for selector in ("uniform", "proportional", "rank"):
        pairs = [[call("costs.sampling_microseconds", selector, size) for size in sizes] for _ in range(repeats)]
        details = "{:.0f} to {:.0f} µs a batch".format(*map(median, zip(*pairs, strict=True)))
        logarithmic = round(math.log(sizes[1], sizes[0]), 2)
        work = f"Sampling at {sizes[1]:,} rows, {selector}"
        yield row(work, [large / small for small, large in pairs], f"× {sizes[0]:,} rows", None, logarithmic, details)
    percent, whole_seconds = call("costs.checkpoint_costs", *((1000, 1) if smoke else (710_000, 30)))
    details = "saving every 30 s, ten times as often as the default"
    yield row("Checkpoints with 5 GB of replay", [percent], "% of training", at_most=2, details=details)
    yield row("A checkpoint when all 5 GB are new", [whole_seconds], "s")
    report = call("report_scale.measure", *((2, 2, 3, 50) if smoke else ()))
    yield row("Report over 1,000 runs: time", [report["seconds"]], "s", at_most=60)
    yield row("Report over 1,000 runs: memory", [report["peak_gb"]], "GB", at_most=1)


def gpu_costs(smoke):
    size, repeats = ((1, 1), 1) if smoke else ((200, 64), REPEATS)
    yield row(R2D2_UPDATE, [call("costs.r2d2_update_milliseconds", *size) for _ in range(repeats)], "ms", at_most=8)


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1.2 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, each in enumerate(rows):
        measured, low, high = (float(each[name]) for name in ("measured", "low", "high"))
        axes.barh(place, measured, 0.6, xerr=[[measured - low], [high - measured]], color="C0", capsize=3)
        target = axes.vlines(float(each["target"].split()[-1]), place - 0.4, place + 0.4, color="C3", label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [f"{each['work']}\n{each['unit']}" for each in rows])
    axes.set_xlabel(f"speed relative to the other side (median and range of {REPEATS})")
    axes.invert_yaxis()
    figure.legend(handles=[target], loc="outside upper right", frameon=False)
    figure.savefig(path, dpi=130)


def measured_once(rows, path):
    """A part that has finished is kept, so that the same command continues."""
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_text(path, json.dumps(list(rows)))
    return json.loads(path.read_bytes())


def benchmark(options, out):
    from research.errors import import_extra

    import_extra("sb3_contrib", "bench")
    tier, smoke, rows = options.tier, options.smoke, []
    parts = {"races": races(tier, smoke)}
    for path in sorted(Path(__file__).parent.glob("*_speed.py")):
        parts[path.stem.removesuffix("_speed")] = importlib.import_module(path.stem).rows(tier, smoke)
    parts["costs"] = cpu_costs(smoke) if tier == "cpu" else gpu_costs(smoke)
    for name, part in parts.items():
        for each in measured_once(part, out / "parts" / f"{name}.json"):
            rows.append(each | {"verdict": ""} if smoke else each)
            figure = f"{each['measured']} {each['unit']}" if "measured" in each else "-"
            print(f"{each['work']:<51}{figure:<28}{each['target']:<15}{rows[-1]['verdict']}", flush=True)
    with (out / "speed.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    raced = [each for each in rows if each["target"].startswith("at least") and each["unit"].startswith("×")]
    draw([each for each in raced if "measured" in each], out / "speed.png")
    print(f"The table and the figure are in {out}")
    return int(options.strict and any(each["verdict"] == "missed" for each in rows))


if __name__ == "__main__":
    sys.exit(main(["reproduce", str(Path(__file__).parent), *sys.argv[1:]]))
