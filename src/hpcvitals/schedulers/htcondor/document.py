"""The JSON document that `survey` prints."""

from typing import Literal

from msgspec import Raw, Struct

MARK = b'"htcondor_survey"'
SOURCES = ("services", "nodes", "jobs", "statistics", "accounting", "fairshare")
MOST_HISTORY = 10_000  # A schedd's own default limit.

Kind = Literal["schedds", "nodes", "fairshare", "jobs", "accounting"]


class Part(Struct, kw_only=True, omit_defaults=True):
    """One question to one collector or schedd, and its fate."""

    kind: Kind
    daemon: str
    error: str | None = None
    asked: bool = True  # False if the failure was on our side, which says nothing of the daemon.
    ads: Raw = Raw(b"[]")
    flocks: bool = False
    excluded: int = 0  # How many schedds were left out of `ads`.


class Document(Struct):
    htcondor_survey: int  # The version of this layout.
    parts: list[Part]
