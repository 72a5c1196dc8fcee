"""Files that the first release wrote, and that every later one must read. Never write them again."""

from pathlib import Path

from research.agents.graph import SavedGraph
from research.datasets import open_dataset

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_log_of_format_1_opens():
    log = open_dataset(FIXTURES / "agent-log-1.jsonl")
    assert [(len(each["messages"]), each["reward"]) for each in log] == [(2, 0.375), (4, 0.375), (2, 1)]
    assert (log[1]["messages"][3]["token_ids"], log[1]["sampling"]) == ([225, 80], {"temperature": 0.7})
    assert (log.describe()["with_logprobs"], log[2]["graph"]["edges"]) == (2, [["honest-1", "vote"]])


def test_a_graph_of_format_1_runs():
    assert SavedGraph(FIXTURES / "agent-graph-1.json").run(["small 100", "large 101"]) == ["even", "odd"]
