"""The `research` command. Each subcommand is a module in `research.commands`, imported only when it runs."""

import argparse
import importlib
import importlib.machinery
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from research import __version__
from research.core.errors import InputError, RunError, check_choice, described, is_disk_full, is_out_of_memory

COMMANDS = {
    "list": "Show the methods, configs and reproductions.",
    "fit": "Train one run, or continue it.",
    "evaluate": "Score a run's saved policy.",
    "reproduce": "Run a paper's study, and judge its claims.",
    "ablate": "Compare variants of a config, over several seeds.",
    "tune": "Search hyperparameters, then judge the winner on fresh seeds.",
    "report": "Write tables, figures and report.html from existing runs.",
    "data": "Say what a dataset holds, and what was dropped from it.",
    "record": "Write a Minari dataset of a run's saved policy.",
    "export": "Write a run's policy as ONNX, or its language model as a transformers folder.",
    "new": "Write a small working method and its config, to build on.",
    "check": "Test a method for the usual faults, and say what is wrong.",
    "doctor": "Test this machine and its GPUs, and print a table for a bug report.",
}


class HelpShown(SystemExit):
    """The one exit with status 0 that is our own."""


class Parser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown(status)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee {self.prog} --help.")


def _reader_has_left() -> bool:
    """As `head` does."""
    try:
        print(flush=True)
    except BrokenPipeError:
        return True
    return False


def _import_from_working_folder() -> None:
    """Let configs name the user's modules, but never let a second `research` there replace this one in a worker."""
    found = importlib.machinery.PathFinder.find_spec("research", [os.getcwd()])
    if found and found.origin and not Path(found.origin).parent.samefile(Path(__file__).parent):
        sys.path.append(os.getcwd())
        os.environ["PYTHONSAFEPATH"] = "1"  # or a new interpreter would look in the working folder first
    else:
        sys.path.insert(0, os.getcwd())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `research` command, by default on the process's own arguments, and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or arguments[0] in ("-h", "--help"):
        listed = "\n".join(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: research COMMAND [--help] ...\n\n{listed}")
        return 0
    if arguments[0] == "--version":
        print(__version__)
        return 0
    log = logging.getLogger("research")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    _import_from_working_folder()
    try:
        check_choice("command", arguments[0], COMMANDS)
        parser = Parser(prog=f"research {arguments[0]}", description=COMMANDS[arguments[0]], allow_abbrev=False)
        status = importlib.import_module(f"research.commands.{arguments[0]}").main(parser, arguments[1:]) or 0
        sys.stdout.flush()
        return status
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        if not _reader_has_left():  # some other pipe
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        return 141
    except SystemExit as error:
        if error.code or isinstance(error, HelpShown):
            raise
        print(f"error: Code that the command ran ended it early, with {described(error)}", file=sys.stderr)
        return 1
    except Exception as error:
        if not (is_disk_full(error) or is_out_of_memory(error)):
            raise
        cause = "There is no room to write" if is_disk_full(error) else "Out of memory"
        print(f"error: {cause}. {described(error)}", file=sys.stderr)
        return 1
    finally:
        log.removeHandler(handler)
