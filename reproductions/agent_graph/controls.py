"""The graphs that the learned one is compared with."""

import itertools

import torch

from research.agents.graph import majority
from research.methods.agent_graph import AgentGraph, GraphAgent


class Control(GraphAgent):
    def wanted(self, task, logits):
        if self.control == "full":
            return torch.ones_like(logits, dtype=torch.bool)
        if self.control == "density_matched":  # as many edges as were learned, anywhere, anew for each problem
            return (logits > 0).gather(1, torch.rand_like(logits).argsort(1))
        voters = self.best_voters(task, 1 if self.control == "single" else self.swarm.last)
        into_vote = [end == self.swarm.last and start in voters for start, end in self.swarm.candidates]
        return torch.tensor(into_vote).expand_as(logits)

    def best_voters(self, task, most):
        """Tries every set of up to `most` edges into the vote, on the training problems."""
        swarm, problems = self.swarm, list(task.problems("train"))
        alone = [swarm.run(problems, [[(node, swarm.last)]] * len(problems)) for node in range(swarm.last)]

        def total(voters):
            votes = (majority(row, [alone[node][at].answer for node in voters]) for at, row in enumerate(problems))
            chats = ([{"role": "assistant", "content": vote}] for vote in votes)
            return sum(map(task.score, problems, chats))

        sizes = range(1, most + 1)
        return max((each for size in sizes for each in itertools.combinations(range(swarm.last), size)), key=total)


class Compared(AgentGraph):
    """Learns as usual.

    Args:
        control: What to evaluate in place of the learned graph: `single`, `full`, `density_matched` or `exhaustive`.
        copies: Of each node.
    """

    def __init__(self, spec, nodes: list, control: str | None = None, copies: int = 1, **kwargs):
        numbered = [node | {"name": f"{node['name']}-{copy + 1}"} for node in nodes for copy in range(copies)]
        super().__init__(spec, nodes=numbered if copies > 1 else nodes, **kwargs)
        self.control = control

    def policy(self, explore):
        if explore or self.control is None:
            return super().policy(explore)
        agent = Control(self.swarm, self.logits, False, 1)
        agent.control = self.control
        return agent
