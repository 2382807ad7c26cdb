"""Commands for an admin to paste."""

import shlex
from collections.abc import Sequence

from hpcvitals.text.hostlist import fold


def arguments_for(names: Sequence[str], kind: str, separator: str | None) -> list[str]:
    """What takes the place of {} in a scheduler's remedy: one text for each command that is needed."""
    if kind not in ("node", "job"):
        return list(map(shlex.quote, names))
    if separator is None:
        return [shlex.quote(fold(names) if kind == "node" else ",".join(names))]
    return [separator.join(map(shlex.quote, names))]
