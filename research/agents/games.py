"""Small generated tasks, which need no download. Test problems never occur among the training ones."""

import itertools
import random
import re

from research.agents.scores import exact_match
from research.agents.tasks import Message, Row
from research.errors import check_range

TEST_SHARE = 4  # one problem in so many


def _part(rows: list[Row], split: str) -> list[Row]:
    rows = random.Random(0).sample(rows, len(rows))
    return [row for place, row in enumerate(rows) if (place % TEST_SHARE == 0) == (split == "test")]


def _opinions() -> list[Row]:
    things = ("film", "meal", "book", "hotel", "concert", "show")
    judgements = {
        "positive": ("wonderful", "superb", "a delight", "excellent", "charming", "lovely", "brilliant", "great fun"),
        "negative": ("dreadful", "awful", "a mess", "terrible", "boring", "tedious", "horrible", "a letdown"),
    }
    return [
        {"prompt": f"{opener} {thing} was {judgement}.", "answer": answer}
        for opener, thing in itertools.product(("The", "That"), things)
        for answer, each in judgements.items()
        for judgement in each
    ]


class Opinions:
    """Is a short opinion positive or negative?"""

    score = staticmethod(exact_match)

    def problems(self, split: str) -> list[Row]:
        return _part(_opinions(), split)


class UnstatedQuestions:
    """A sentence comes without its question. Each of four kinds has its own, so no single hint serves them all."""

    NAMES = ("Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry")
    CITIES = ("Paris", "Rome", "London", "Berlin", "Madrid", "Tokyo", "Boston", "Dublin")
    DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
    COLOURS = ("red", "blue", "green", "yellow", "black", "white", "brown", "pink")
    score = staticmethod(exact_match)

    def problems(self, split: str) -> list[Row]:
        def filled(templates: tuple[str, ...], answers: tuple[str, ...]) -> list[Row]:
            choices = itertools.product(templates, self.NAMES, answers)
            return [{"prompt": template.format(name, answer), "answer": answer} for template, name, answer in choices]

        kinds = (
            _opinions(),
            filled(("{} moved to {}.", "{} works in {}.", "{} flew to {}."), self.CITIES),
            filled(("{} arrives on {}.", "{} leaves on {}.", "{} called on {}."), self.DAYS),
            filled(("{} has a {} car.", "{} wore a {} coat.", "{} bought a {} bike."), self.COLOURS),
        )
        return [row for rows in zip(*(_part(kind, split) for kind in kinds), strict=False) for row in rows]


class GuessTheNumber:
    """Find a number in a stated range. A wrong guess is told `higher` or `lower`. Test problems have other ranges."""

    def __init__(self, guesses: int = 3) -> None:
        check_range(1, 100, guesses=guesses)
        self.guesses = guesses

    def problems(self, split: str) -> list[Row]:
        spans = [{"low": low, "high": high} for low in range(1, 7) for high in range(low + 5, low + 9)]
        return [
            span | {"prompt": f"Guess {span['low']} to {span['high']}", "answer": answer}
            for span in _part(spans, split)
            for answer in range(span["low"], span["high"] + 1)
        ]

    def respond(self, problem: Row, messages: list[Message]) -> str | None:
        guess = _guess(messages[-1]["content"])
        if guess in (None, problem["answer"]) or len(messages) >= 2 * self.guesses:
            return None
        return "higher" if guess < problem["answer"] else "lower"

    def score(self, problem: Row, reply: str) -> float:
        return float(_guess(reply) == problem["answer"])


def _guess(reply: str) -> int | None:
    return int(found[0]) if (found := re.search(r"\d{1,9}", reply)) else None
