"""Sums whose answers can be checked, for GRPO."""

import itertools
import re

from research.core.errors import check_range
from research.datasets.text import TextDataset


def sums(smallest: int = 2, largest: int = 12, lead_in: str = "") -> TextDataset:
    """Each sum of two numbers in a range, in one order only, so that a held-out sum is unseen either way round.

    `lead_in` is the answer's first words, such as "The answer is". It ends the prompt, and so invites a number.
    """
    check_range(0, 999, smallest=smallest)
    check_range(smallest + 1, 1000, largest=largest)
    pairs = itertools.combinations_with_replacement(range(smallest, largest + 1), 2)
    mixed = ((a, b) if (a * 7 + b * 3) % 4 < 2 else (b, a) for a, b in pairs)  # or the second would always be larger
    rows = ({"prompt": f"Q: What is {a} + {b}?\nA: {lead_in}".rstrip(), "answer": a + b} for a, b in mixed)
    return TextDataset(rows, "prompts")


def correct(completion: str, answer: int | str) -> dict[str, float]:
    """The reward is 1 if the first number written is right. `format` is 1 if the answer begins with any number."""
    return {"reward": re.findall(r"\d+", completion)[:1] == [str(answer)], "format": well_formed(completion)}


def well_formed(completion: str) -> float:
    """Pays for the format alone: a control, which cannot teach arithmetic."""
    return float(completion.lstrip()[:1].isdigit())
