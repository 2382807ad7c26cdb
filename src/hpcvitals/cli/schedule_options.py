"""The options of scheduled runs."""

import argparse
from pathlib import Path


def add_schedule_options(run: argparse.ArgumentParser) -> None:
    run.add_argument("--state", type=Path, metavar="FILE", help="remember findings here, and mail only what changed")
