"""Which processes and jobs are on which cores of one machine."""

from msgspec import Struct


class Placement(Struct, frozen=True, kw_only=True):
    pass
