"""`report.html`: one file, with no script and nothing to fetch."""

import base64
import json
from html import escape
from pathlib import Path

from research.studies.analysis import Analysis
from research.studies.formats import FORMAT, REPORT_MARK
from research.studies.intervals import number
from research.studies.tables import Table

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
MEDIA_COUNT, MEDIA_BYTES, MEDIA_CHARACTERS = 24, 20_000_000, 4_000
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 72rem; margin: 2rem auto;
       padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: 0 } h2 { font-size: 1.15rem; margin-top: 2.2rem }
p, figcaption { color: #4d5660 } figure { margin: 1.5rem 0 } img { max-width: 100%; max-height: 150rem; zoom: 0.8 }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.3rem 1.1rem 0.3rem 0; border-bottom: 1px solid #dde1e6;
         overflow-wrap: break-word; max-width: 26rem }
th { border-bottom-color: #1b1f24 }
pre { white-space: pre-wrap; overflow-wrap: anywhere; font-size: 13px; background: #f4f5f7; padding: 0.6rem }
.short { white-space: nowrap }
.green, .red, .yellow { font-weight: 600; white-space: nowrap }
.green { color: #116329 } .red { color: #b3261e } .yellow { color: #8a5a00 }
"""


def comparison_table(analysis: Analysis, with_scores: bool = False) -> Table:
    baselines = {analysis.baseline_on(each.task) for each in analysis.comparisons}
    header = ["Task", "Variant", "Seeds", "Diverged", "Mean [95%]"]
    header += [f"Difference from {baselines.pop() if len(baselines) == 1 else 'the first variant'} [95%]"]
    rows = [
        [
            each.task,
            each.variant,
            str(len(each.scores)),
            str(each.diverged or ""),
            str(each.mean),
            str(each.difference or ""),
            ", ".join(map(number, each.scores)) if with_scores else "",
        ]
        for each in analysis.comparisons
    ]
    return Table([*header, "Each seed"], rows).without_empty_columns()


def aggregate_table(analysis: Analysis) -> Table:
    header = ["Variant", "Interquartile mean [95%]", f"Chance of beating {analysis.baseline} [95%]"]
    rows = [[each.variant, str(each.iqm), str(each.improvement or "")] for each in analysis.aggregates]
    return Table(header, rows).without_empty_columns()


def scoring_note(analysis: Analysis) -> str:
    labels = dict.fromkeys(
        measure.label + ", lower is better" * analysis.lower_is_better[task]
        for task, measure in analysis.measures.items()
    )
    return f"Score: {'; '.join(labels)}."


def _verdict_table(analysis: Analysis) -> Table:
    rows = [
        [
            each.title,
            each.verdict,
            f"{each.quantity} on {each.claim.task}: {each.claim.measure.label}",
            str(each.interval),
            each.needs + (f" (published {each.claim.value:g})" if each.claim.kind == "published" else ""),
            each.row()["seeds"],
            " · ".join(filter(None, [each.row()["note"], each.claim.source, each.claim.protocol])),
        ]
        for each in analysis.verdicts
    ]
    return Table(["Claim", "Verdict", "Quantity", "Measured", "Needs", "Seeds", "Notes"], rows).without_empty_columns()


def _settings_table(analysis: Analysis) -> Table:
    settings = analysis.settings()
    keys = list(dict.fromkeys(key for own in settings.values() for key in own))

    def cell(variant: str, key: str) -> str:
        values = settings[variant].get(key, [])
        return " or ".join(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values)

    if len(keys) > len(settings):  # the longer side runs down the page
        return Table(["Setting", *settings], [[key, *(cell(variant, key) for variant in settings)] for key in keys])
    return Table(["Variant", *keys], [[variant, *(cell(variant, key) for key in keys)] for variant in settings])


def _problem_table(analysis: Analysis) -> Table:
    rows = []
    for run in analysis.results.runs:
        if run.status != "finished":
            rows.append([run.name, run.status, run.summary.get("error") or ""])
        elif run.score is None:
            reason = "Extended beyond the study's budget." if run.extended else "It never recorded the metric."
            rows.append([run.name, "no score", reason])
    return Table(["Run", "Status", "Cause"], rows).without_empty_columns()


def _origin_table(analysis: Analysis) -> Table:
    def text(value: object) -> str:
        return ", ".join(f"{k} {v}" for k, v in value.items() if v) if isinstance(value, dict) else str(value or "")

    summaries = [run.summary for run in analysis.results.runs if "versions" in run.summary]
    origins = [tuple(text(summary.get(key)) for key in ("commit", "versions", "hardware")) for summary in summaries]
    rows = [[str(origins.count(origin)), *origin] for origin in dict.fromkeys(origins)]
    return Table(["Runs", "Commit", "Versions", "Hardware"], rows).without_empty_columns()


def _section(title: str, table: Table, *notes: str) -> str:
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<h2>{title}</h2>{paragraphs}{table.html()}" if table.rows else ""


def _figure(path: Path, caption: str) -> str:
    source = f"data:image/{path.suffix[1:]};base64,{base64.b64encode(path.read_bytes()).decode()}"
    image = f'<img alt="{escape(caption)}" src="{source}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _media(analysis: Analysis) -> list[str]:
    """What the first run of each variant and task showed last, as far as the page has room."""
    parts: list[str] = []
    room = MEDIA_BYTES
    results = analysis.results
    for runs in (results.of(variant, task) for task in results.tasks for variant in results.variants):
        for path in sorted((runs[0].path / "media").glob("[!.]*")) if runs and runs[0].path else ():
            if path.suffix not in (".gif", ".png", ".txt") or path.stat().st_size > room or len(parts) == MEDIA_COUNT:
                continue
            room, caption = room - path.stat().st_size, f"{path.stem}: {runs[0].name}"
            if path.suffix == ".txt":
                text = escape(path.read_text(encoding="utf-8", errors="replace")[:MEDIA_CHARACTERS])
                parts.append(f"<figure><pre>{text}</pre><figcaption>{escape(caption)}</figcaption></figure>")
            else:
                parts.append(_figure(path, caption))
    return ["<h2>Samples</h2>", *parts] if parts else []


def page(analysis: Analysis, figures: dict[Path, str]) -> str:
    results, manifest = analysis.results, analysis.results.manifest
    complete = sum(run.complete for run in results.runs)
    lead = f"Tier {manifest.tier}. " * (manifest.tier != "main") + f"{complete} of {len(results.runs)} runs complete."
    lead += " This is a smoke test: its numbers mean nothing, and it has no verdicts." * manifest.smoke
    scale = "the study's references" if analysis.has_references else "its worst run (0) and its best (1)"
    intervals = "Intervals are over seeds: t for a mean, Welch for a difference. One seed gives none."
    body = [
        f"<h1>{escape(manifest.title)}</h1><p>{escape(lead)}</p>",
        _section("Verdicts", _verdict_table(analysis), "Intervals are 95%, and 90% for an equivalence."),
        _section("Scores", comparison_table(analysis, True), f"{scoring_note(analysis)} {intervals}", *analysis.notes),
        _section("Over all tasks", aggregate_table(analysis), f"Each task is normalised by {scale}."),
        "<h2>Figures</h2>" * bool(figures),
        *(_figure(path, caption) for path, caption in figures.items()),
        *_media(analysis),
        _section("Settings that differ", _settings_table(analysis)),
        _section("Runs that did not finish with a score", _problem_table(analysis)),
        _section("Provenance", _origin_table(analysis)),
    ]
    head = f'<meta charset="utf-8">{REPORT_MARK.format(FORMAT)}'
    head += f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
    head += f'<meta name="viewport" content="width=device-width"><title>{escape(manifest.title)}</title>'
    content = "\n".join(filter(None, body))
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}<style>{STYLE}</style></head><body>\n{content}\n</body></html>\n'
    )
