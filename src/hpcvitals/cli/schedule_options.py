"""The options of scheduled runs."""

import argparse
from pathlib import Path


def _how_many(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number, zero or more")
    return int(text)


def add_schedule_options(run: argparse.ArgumentParser) -> None:
    group = run.add_argument_group("on a schedule")
    group.add_argument("--state", type=Path, metavar="FILE", help="remember findings here, and mail only what changed")
    kept = "keep the N runs before this one in DIR/runs, and those whose findings changed"
    group.add_argument("--keep", type=_how_many, metavar="N", help=kept)
    group.add_argument("--mail-users", action="store_true", help="mail users about their own jobs; needs --state")
    preview = "print what --mail-users would send; no mail goes to anyone, and nothing is remembered"
    group.add_argument("--preview-user-mail", action="store_true", help=preview)
