"""Small generated tasks, which need no download. Test problems never occur among the training ones."""

import itertools
import random
from typing import ClassVar

from research.agents.scores import exact_match
from research.agents.tasks import Message, Row

TEST_SHARE = 4  # one problem in so many
NAMES = ("Anna", "Ben", "Clara", "David", "Emma", "Frank", "Grace", "Henry")
CITIES = ("Paris", "Rome", "London", "Berlin", "Madrid", "Tokyo", "Boston", "Dublin")
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
COLOURS = ("red", "blue", "green", "yellow", "black", "white", "brown", "pink")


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

    score = staticmethod(exact_match)

    def problems(self, split: str) -> list[Row]:
        def filled(templates: tuple[str, ...], answers: tuple[str, ...]) -> list[Row]:
            choices = itertools.product(templates, NAMES, answers)
            return [{"prompt": template.format(name, answer), "answer": answer} for template, name, answer in choices]

        kinds = (
            _opinions(),
            filled(("{} moved to {}.", "{} works in {}.", "{} flew to {}."), CITIES),
            filled(("{} arrives on {}.", "{} leaves on {}.", "{} called on {}."), DAYS),
            filled(("{} has a {} car.", "{} wore a {} coat.", "{} bought a {} bike."), COLOURS),
        )
        return [row for rows in zip(*(_part(kind, split) for kind in kinds), strict=False) for row in rows]


class LookUp:
    """Two turns: name the field to search, and then answer from what the search gave. Test problems have other people.

    The prompt continues three worked examples, so a base model sometimes succeeds, given one token for each turn.
    """

    EXAMPLES = (
        "Where is Tom? city: Oslo, so say: Oslo\n"
        "When is Sue due? day: Friday, so say: Friday\n"
        "What is Bob wearing? color: gray, so say: gray\n"
    )
    QUESTIONS: ClassVar = {"city": "Where is {}?", "day": "When is {} due?", "color": "What is {} wearing?"}
    PEOPLE: ClassVar = {
        "train": (*NAMES, "Alice", "Carl", "Diana", "Eric", "George", "Helen", "Ivan", "Julia"),
        "test": ("Karen", "Leo", "Maria", "Nick", "Oliver", "Paul", "Rose", "Sam"),
    }
    score = staticmethod(exact_match)

    def problems(self, split: str) -> list[Row]:
        rows = []
        for name, (field, question) in itertools.product(self.PEOPLE[split], self.QUESTIONS.items()):
            draw = random.Random(name).choice
            record = {"city": draw(CITIES), "day": draw(DAYS), "color": draw(COLOURS)}
            prompt = self.EXAMPLES + question.format(name)
            rows.append({"prompt": prompt, "record": record, "answer": record[field]})
        return rows

    def respond(self, problem: Row, messages: list[Message]) -> str | None:
        field = messages[-1]["content"].strip()
        return f": {problem['record'][field]}, so say:" if len(messages) == 2 and field in problem["record"] else None
