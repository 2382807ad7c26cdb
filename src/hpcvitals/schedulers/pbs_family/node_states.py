"""The words for a node's state, in PBS and Torque together."""

import re

WORDS = (
    "down offline state-unknown unknown stale unresolvable free busy reserve job-exclusive job-sharing job-busy"
    " resv-exclusive maintenance sleep provisioning wait-provisioning initializing time-shared MOM-list-not-sent"
)
# `pbsnodes -aSj` cuts them at 15 letters. A host whose vnodes differ has `<various>`.
_KNOWN = frozenset(word[:15] for word in (*WORDS.lower().split(), "<various>"))


def flags_of(state: str) -> tuple[str, ...]:
    """A new word beside a known one is kept. Anything else would pass for a node that is up."""
    flags = tuple(filter(None, (flag.strip() for flag in state.lower().split(","))))
    if _KNOWN.isdisjoint(flag[:15] for flag in flags) or not all(re.fullmatch(r"[a-z_-]+|<various>", f) for f in flags):
        raise ValueError(f"{state[:60] or 'nothing'} is not a node's state")
    return flags
