"""What stands in for the reflector's own reflections, at test time."""

import random
from statistics import fmean

from research.methods.retroformer import Retroformer

CHOOSING_PROBLEMS = 32


class Compared(Retroformer):
    """Learns as usual.

    Args:
        control: `silent` gives no reflection, and `constant` always gives the best of `hints` on training problems.
            `mismatched` evaluates as usual, and then again with the reflections shuffled among the failures.
    """

    def __init__(self, spec, control: str | None = None, hints: list[str] | None = None, **kwargs):
        super().__init__(spec, **kwargs)

    def policy(self, explore):
        agent = super().policy(explore)
        control, reflect, assess = self.settings.control, agent.reflect, agent.assess

        def with_one_hint(task, problems, seed):
            hint = best_hint(agent, task, self.settings.hints) if control == "constant" else ""
            agent.reflect = lambda rows, failures: [hint] * len(rows)
            return assess(task, problems, seed) | {"hint": hint}

        def also_mismatched(task, problems, seed):
            own = assess(task, problems, seed)
            agent.reflect = lambda rows, failures: random.sample(reflect(rows, failures), len(rows))
            shuffled = assess(task, problems, seed)
            more = {f"mismatched_{name}": value for name, value in shuffled.items() if name.startswith("success")}
            return own | more | {"gain_over_mismatched": own["success"] - shuffled["success"]}

        if control and not explore:
            agent.assess = {"silent": with_one_hint, "constant": with_one_hint, "mismatched": also_mismatched}[control]
        return agent


def best_hint(agent, task, hints):
    problems = task.problems("train")[:CHOOSING_PROBLEMS]

    def mean_return(hint):
        return fmean(each["reward"] for each in agent.attempt(task, problems, [[hint]] * len(problems), "choosing"))

    return max(hints, key=mean_return)
