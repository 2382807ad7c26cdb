"""hpcvitals hook."""

from argparse import Namespace

from hpcvitals.files import bundled


def hook(options: Namespace) -> int:
    print(bundled(f"hooks/{options.scheduler}/overcommit.py").read_text(), end="")
    return 0
