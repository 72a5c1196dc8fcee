import argparse
import json
import statistics

from research.commands.options import count
from research.errors import check_range


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its checkpoints")
    parser.add_argument("--episodes", type=count, default=10)
    parser.add_argument("--seed", type=int, help="by default the run's own, which gives its evaluation episodes")
    parser.add_argument("--json", action="store_true", help='print {"mean": ..., "returns": [...]}')
    options = parser.parse_args(arguments)
    check_range(0, seed=options.seed)

    from research.training.evaluation import evaluate, means
    from research.training.saved import SavedRun

    run = SavedRun(options.run)
    seed = run.config["seed"] if options.seed is None else options.seed
    episodes = evaluate(run.method().policy(explore=False), run.env, options.episodes, seed)
    returns, others = [episode["return"] for episode in episodes], means(episodes)
    mean = others.pop("return")
    if options.json:
        print(json.dumps({"mean": mean, "returns": returns} | others))
    else:
        spread = f" (standard deviation {statistics.stdev(returns):.4g})" if len(returns) > 1 else ""
        print(f"Mean return {mean:.6g} over {len(returns)} episode(s){spread}.")
        print(", ".join(f"{name} {value:.4g}" for name, value in others.items()))
