"""What the state file adds to a run."""

from msgspec import Struct


class History(Struct, kw_only=True):
    pass
