"""The docs against the product: links, the scoreboard, and the commands that they show."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from research.studies.scoreboard import scoreboard, write_scoreboard

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("re[ps]*/**/README.md")]


def test_the_scoreboard_is_current():
    shown = (ROOT / "results/README.md").read_text(encoding="utf-8")
    assert shown == scoreboard(ROOT / "results"), "Run python -m research.studies.scoreboard"


def test_a_readme_of_the_users_own_is_left_alone():
    Path("results/paper/cpu").mkdir(parents=True)
    Path("results/paper/cpu/verdicts.csv").write_bytes((ROOT / "results/ppo/cpu/verdicts.csv").read_bytes())
    Path("results/README.md").write_text("mine")
    write_scoreboard(Path("results"))
    assert Path("results/README.md").read_text() == "mine"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    links = re.findall(r'(?:(?<!\\)\]\(|src=")(?!https?:|#)([^)"#]+)', text)
    assert [link for link in links if not (page.parent / unquote(link)).exists()] == []
