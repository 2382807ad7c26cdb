"""Waivers: findings that a site has accepted."""

from pathlib import Path

from msgspec import Struct


class Waiver(Struct, frozen=True, kw_only=True):
    check: str


def read_waivers(path: Path) -> list[Waiver]:
    return []
