"""The shipped claims and results, and judging published scores again."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from research.studies.claims import read_claims
from research.studies.design import read_design
from research.studies.rejudge import judge_stored
from research.studies.reproductions import shipped_reproductions
from research.studies.verdicts import write_verdicts
from studies.support import research, rows

RESULTS = Path(__file__).parents[2] / "results"
STORED = Path(__file__).parents[1] / "fixtures" / "study-1"


@pytest.mark.slow
def test_shipped_verdicts_follow_from_their_scores_and_few_claims_are_primary():
    for name, folder in shipped_reproductions().items():
        if not (folder / "expected.csv").exists():
            continue
        design = read_design(folder / "study.yaml")
        claims = read_claims(folder / "expected.csv", design)
        assert all(row["evidence"] for row in rows(folder / "expected.csv"))
        assert all(claim.role or claim.evidence == "published number" for claim in claims)
        for tier, count in Counter(claim.tier for claim in claims if claim.role == "primary").items():
            # R2D2's two findings are each tested on three outside tasks, and all six share one significance level.
            assert count <= (6 if (name, tier) == ("r2d2", "cpu") else 2)
        for path in RESULTS.glob(f"{name}/*/verdicts.csv"):
            tier = design.tier(path.parent.name)
            write_verdicts(judge_stored(path.parent, tier, [each for each in claims if each.tier == tier.name]), Path())
            for stored, again in zip(rows(path), rows(Path("verdicts.csv")), strict=True):
                for column in ("claim", "verdict", "evidence", "role", "seeds", "confidence"):
                    assert stored[column] == again[column], f"Run research reproduce {name} --rejudge"


@pytest.fixture
def published():
    """The first release's tables, as its --publish left them."""
    shutil.copytree(STORED / "design", "design")
    (folder := Path("results/design/main")).mkdir(parents=True)
    for name in ("scores.csv", "verdicts.csv"):
        shutil.copy(STORED / "out" / name, folder)
    (folder / "provenance.json").write_text('{"format": 1, "command": "", "origins": [{"commit": "abcdef012"}]}')
    return folder


def test_rejudging_finds_what_the_runs_gave(published):
    assert research("reproduce", "design", "--rejudge") == 0
    for stored, again in zip(rows(STORED / "out/verdicts.csv"), rows(published / "verdicts.csv"), strict=True):
        assert (again["verdict"], again["evidence"]) == (stored["verdict"], "own claim")
        assert (float(again["low"]), float(again["high"])) == pytest.approx(
            (float(stored["low"]), float(stored["high"]))
        )
    assert "| design | main | 3 | abcdef0 |" in Path("results/README.md").read_text(encoding="utf-8")


def test_runs_that_were_not_comparable_stay_so(published):
    path = published / "verdicts.csv"
    path.write_text(
        path.read_text("utf-8").replace("better,inconclusive", "better,not comparable").replace("3,,,", "3,,,Why."),
        "utf-8",
    )
    assert research("reproduce", "design", "--rejudge") == 0
    assert (rows(path)[0]["verdict"], rows(path)[0]["note"]) == ("not comparable", "Why.")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("training,1,,5", "training,1,,1", "the same needs"), ("0.5", "0.2", "the same measure"), ("lasts", "x", "lacks")],
)
def test_a_claim_that_has_changed_needs_new_runs(published, old, new, message, capsys):
    claims = Path("design/expected.csv")
    claims.write_text(claims.read_text().replace(old, new))
    assert research("reproduce", "design", "--rejudge") == 2
    assert message in capsys.readouterr().err
    assert (published / "verdicts.csv").read_bytes() == (STORED / "out/verdicts.csv").read_bytes()
