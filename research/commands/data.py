import argparse
import contextlib
import json
import sys
from typing import Any

MAX_LISTED = 20


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, a folder or a Minari id")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)

    from research.datasets import open_dataset

    with contextlib.redirect_stdout(sys.stderr):  # libraries print, too
        description = open_dataset(options.path).describe()
    if options.json:
        print(json.dumps(description))
        return
    width = max(map(len, description)) + 2
    for name, value in description.items():
        print(f"{name.replace('_', ' '):<{width}}{_shown(value, indent=width)}")


def _shown(value: Any, indent: int) -> str:
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else ((None, each) for each in value)
        items = [f"{_shown(key, 0)}: " * (key is not None) + _shown(each, 0) for key, each in pairs]
        items = items[:MAX_LISTED] + [f"and {len(items) - MAX_LISTED:,} more"] * (len(items) > MAX_LISTED)
        if not indent:
            return f"({', '.join(items)})"
        return (", " if sum(map(len, items)) < 70 else "\n" + " " * indent).join(items) or "none"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
    # A dataset's text must not steer the terminal.
    return "none" if value is None else "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))
