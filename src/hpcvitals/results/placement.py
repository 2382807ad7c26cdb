"""The cores of a node that has a placement finding."""

from msgspec import Struct


class PlacementView(Struct, kw_only=True):
    pass
