"""study.yaml, expected.csv, tuning spaces and command lines, as people write them."""

import csv
from pathlib import Path

import pytest

from research.commands.study_options import seeds, split_values
from research.config.overrides import flatten, full_key
from research.config.yaml_files import parse_yaml
from research.core.errors import InputError
from research.studies import manifest
from research.studies.claims import read_claims
from research.studies.design import read_design
from research.studies.reproductions import shipped_reproductions
from research.studies.tuning import Range, read_spaces
from research.util.sheets import read_sheet, write_sheet
from studies.support import research

STUDY = "tiers:\n  cpu:\n    config: dqn/cartpole\n    variants: {a: {}, b: {model.gamma: 0.5}}\n"
HEADER = "claim,tier,kind,variant,metric,scored_on,value,spread,random,budget,budget_unit,source"
ROW = 'one,cpu,published,a,return,training,488.7,16.125,-0.5,500000,agent_steps,"Müller, 2015"'
SEMICOLONS = "one;cpu;published;a;return;training;488,7;16,125;-0,5;500.000;agent_steps;Müller, 2015"


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def claims(content):
    return read_claims(written("expected.csv", content), read_design(written("study.yaml", STUDY)))


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}\n{ROW}",
        f"{HEADER}\n{ROW}".replace("ü", "u\u0308").replace(", 2015", ",\u00a02015").replace("cpu", "CPU"),
        f"\ufeff{HEADER}\r\n{ROW}\r\n",
        f"{HEADER}\n{ROW}\n".encode("cp1252"),
        f"{HEADER}\n{SEMICOLONS}\n".replace(",", ";", 11).replace(";", "\t").encode("utf-16"),
        f"sep=;\n{HEADER.replace(',', ';')}\n{SEMICOLONS}\n",
        f"Our claims,,\n\n{HEADER.upper().replace('_', ' ')},,\n,,,\n{ROW},,\n\n",
        f'"my\nremarks",{HEADER}\n# checked,,\nmine,{ROW} \n',
        f"remarks,{HEADER}\nmine,{ROW}".replace("500000", "5.00E+05").replace("published", " Published "),
        f"{HEADER}\n{ROW}".replace("500000", '"500,000"').replace("-0.5", "−0.5"),
        f"{HEADER}\n{ROW}".replace("500000", "500\u00a0000"),
    ],
)
def test_claims_read_the_same_however_they_were_saved(content):
    (claim,) = claims(content)
    assert (claim.value, claim.spread, claim.random, claim.budget) == (488.7, 16.125, -0.5, 500_000)
    assert (claim.source, claim.task, claim.kind) == ("Müller, 2015", "CartPole-v1", "published")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'{HEADER}\none,cpu,threshold,a,return,training,"1,234"', "line 2: value is 1,234, which can be read two"),
        (f"{HEADER}\none,cpu,threshold,a,return,training,1.234".replace(",", ";"), "can be read two ways"),
        (f"{HEADER}\n\n{ROW}".replace("488.7", "high"), "line 3: value must be a number"),
        (f"{HEADER}\n{ROW}".replace('"', ""), "line 2: It has more cells"),
        (f"{HEADER}\n{ROW[:-1]}\n{ROW[:-15]}\n", "line 2: a quote is never closed"),
        (f"{HEADER}\n{ROW}".replace("spread", "spred"), "Unknown column 'spred'. The nearest is 'spread'"),
        (f"{HEADER}\n{ROW}".replace("kind,", ""), "no column kind"),
        (f"{HEADER}\n{ROW}".replace(",a,", ",aa,"), "The nearest is 'a'"),
        (f"{HEADER}\n{ROW}".replace("cpu", "cpuu"), "Unknown tier"),
        (f"{HEADER}\n{ROW}".replace("-0.5", ""), "needs random"),
        (f"{HEADER}\n{ROW}".replace("agent_steps", "frames"), "needs action_repeat"),
        (f"{HEADER}\n{ROW}".replace("published", "ordering"), "needs versus"),
        (f"{HEADER}\n{ROW}\n{ROW}", "line 3: Tier cpu has two claims"),
        (f"{HEADER},looks\n{ROW},5 10 15", "each twice the last"),
        (f"{HEADER},looks\n{ROW},five", "counts of seeds"),
        (f"{HEADER},evidence\n{ROW},stand in", "The nearest is 'stand-in'"),
        (f"{HEADER},role\n{ROW},descriptive", "Every published number is judged"),
        (f"{HEADER},role\n{ROW},withdrawn", "needs a note"),
        (f"{HEADER},control\n{ROW},c", "Unknown variant"),
        (f"{HEADER},margin_share\n{ROW},25", "between 0 and 1"),
        ("", "no column claim"),
    ],
)
def test_bad_claims_are_refused_by_cause(content, message):
    with pytest.raises(InputError, match=message):
        claims(content)


def test_text_that_looks_like_a_formula_is_guarded_and_reads_back():
    write_sheet(Path("t.csv"), ["name", "value"], [{"name": "=1+1", "value": -2.5}, {"name": "@a", "value": 1}])
    assert Path("t.csv").read_text() == "name,value\n'=1+1,-2.5\n'@a,1\n"
    assert read_sheet(Path("t.csv"), ["name", "value"], [], ["value"])[0].cells == {"name": "=1+1", "value": -2.5}


def test_blocks_inherit_and_variants_come_last():
    text = """\
set: {steps: 1e6, model.gamma: 0.1}
config: dqn/cartpole
tiers:
  paper:
    seeds: 2
    blocks:
      - {tasks: [up_n_down, pong], env: "ALE/{Task}-v5", variants: {a: {model: {gamma: 0.2}}}}
      - {tasks: {small: {env: X-v0}}, seeds: [7], set: {steps: 5}, variants: {b: {config: r2d2/memory}}}
"""
    first, _, last = read_design(written("study.yaml", "\ufeff" + text.replace("\n", "\r\n"))).tier(None).cells
    assert dict(first.overrides) == {"steps": 1_000_000, "model.gamma": 0.2, "env": "ALE/UpNDown-v5"}
    assert (first.task, first.seeds) == ("up_n_down", [0, 1])
    assert (last.config, last.task, last.seeds, dict(last.overrides)["steps"]) == ("r2d2/memory", "small", [7], 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("config: dqn/cartpole\nvariant: {}", "The nearest is 'variants'"),
        ("config: dqn/cartpol", "The nearest is 'dqn/cartpole'"),
        ("config: dqn/cartpole\nvariants: {on: {}}", "Put quotes"),
        ("config: dqn/cartpole\nseeds: [1, 1]", "different whole numbers"),
        ("config: dqn/cartpole\nseeds: 1e9", "1,000,000,000 runs"),
        ("config: dqn/cartpole\nblocks: [{}, {}]", "twice"),
        ("config: dqn/cartpole\nvariants: [a\n", "line 3"),
    ],
)
def test_a_bad_study_is_refused_by_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_design(written("study.yaml", text))


def test_every_shipped_reproduction_reads_and_is_listed(capsys):
    assert research("list") == 0
    listed = capsys.readouterr().out
    assert "R2D2" in listed and "dqn/cartpole" in listed
    for name, folder in shipped_reproductions().items():
        design = read_design(folder / "study.yaml")
        assert name in listed and all(tier.cost for tier in design.tiers.values())
        if any(tier.cells for tier in design.tiers.values()):
            assert read_claims(folder / "expected.csv", design)


def test_a_space_has_common_keys_and_each_configs_own():
    path = written("space.yaml", "model.lr: {low: 1e-4, high: 1e-2, log: true}\r\nb:\r\n  model.hidden: [[1], [2]]\r\n")
    common = {"model.lr": Range(1e-4, 1e-2, log=True)}
    assert read_spaces(path, ["a", "b"]) == {"a": common, "b": common | {"model.hidden": [[1], [2]]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.lr: {low: 0, high: 1, log: true}", "above 0"),
        ("model.lr: {low: 2, high: 1}", "low under high"),
        ("model.lr: {low: 0, hihg: 1}", "The nearest is 'high'"),
        ("model.lr: 3", "list of choices"),
        ("steps: [1, 2]", "same budget"),
        ("epochs: [1, 2]", "same budget"),
    ],
)
def test_a_bad_space_is_refused_by_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_spaces(written("space.yaml", text), ["a"])


@pytest.mark.parametrize(
    ("option", "text", "expected"),
    [
        ("model.actor_prompt", "{prompt}: why? # 1", "{prompt}: why? # 1"),
        ("model.pretrained", "on", "on"),
        ("init-from", "007", "007"),
        ("init-from", "null", None),
        ("data.dataset", "2024", "2024"),
        ("dataset", "[a, b]", ["a", "b"]),
        ("steps", "1e3", 1000),
    ],
)
def test_a_typed_value_is_text_where_its_setting_is(option, text, expected, capsys):
    assert research("fit", "retroformer/questions", f"--{option}", text, "--print_config") == 0
    assert flatten(parse_yaml(capsys.readouterr().out, ""))[full_key(option)] == expected


def test_values_split_only_outside_brackets_and_quotes():
    assert split_values("[1,2], {a: [3,4], b: 5},'x,y',it's") == ["[1,2]", "{a: [3,4], b: 5}", "'x,y'", "it's"]
    assert [seeds(text) for text in ("3", "3,", "3-5,9")] == [[0, 1, 2], [3], [3, 4, 5, 9]]


def test_folder_names_are_safe_and_distinct():
    names = ["a", "A", "../a", "/a", "a/", "..", "", "é", "con", "x" * 300, "x" * 301, "k=1.0", "k=1,0"]
    folders = [manifest.folder_name(name) for name in names]
    assert len({folder.lower() for folder in folders}) == len(names)
    assert all(len(each) < 64 and Path(each).name == each and each[0] != "." and each.isascii() for each in folders)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "model.gamma"], "KEY=A,B"),
        (["--vary", "model.gamma=0.5,"], "no empty value"),
        (["--vary", "model.hidden=[1,2"], "never closed"),
        (["--vary", "model.gamma=1e-1,0.1"], "same value twice"),
        (["--vary", "seed=1,2"], "--seeds"),
        (["--vary", "model.gamma=0,1", "--model.gamma", "1"], "both set and varied"),
        (["--vary", "model.gamma=0,1", "--baseline", "2"], "Unknown baseline"),
        ([f"--vary=model.k{n}=0,1,2,3,4,5,6,7,8,9" for n in range(9)], "3,000,000,000 runs"),
        (["--seeds", "0"], "count from 1"),
        (["--index", "3"], "between 0 and 2"),
        (["--tasks", "CartPole"], "The nearest is 'CartPole-v1'"),
        (["--out", "."], "left alone"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(arguments, message, capsys):
    written("mine.txt", "keep")
    assert research("ablate", "dqn/cartpole", *arguments) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["mine.txt"]


def test_a_negative_number_stays_a_number_when_its_table_is_written_again():
    """Publishing one task writes the other tasks' rows again, from text. A spreadsheet's mean would skip `'-2.5`."""
    numbers, formulas = ["-2.5", "-3", "-1.5e-07"], ["-2+3", "-1e5*A1", "-86.4 ± 20.7", "-2\n+3"]
    write_sheet(Path("t.csv"), ["value"], [{"value": each} for each in numbers + formulas])
    with Path("t.csv").open(encoding="utf-8") as file:
        assert [row["value"] for row in csv.DictReader(file)] == numbers + [f"'{each}" for each in formulas]
