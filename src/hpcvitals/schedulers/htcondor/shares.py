"""Usage by user and accounting group."""

import re
from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from hpcvitals.model import Share
from hpcvitals.schedulers.htcondor.ads import Ad, each
from hpcvitals.schedulers.interface import Reading

_NO_GROUP = "<none>"


def unnumbered(ad: Ad) -> list[Ad]:
    """`condor_userprio -long` prints one ad, with each submitter's number after its attributes' names."""
    rows: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in ad.whole_ad().items():
        if parts := re.fullmatch(r"(\D+)([0-9]{1,9})", name):
            rows[parts[2]][parts[1]] = value
    return [Ad(values, "entry", int(number) - 1) for number, values in rows.items()]


def _share(ad: Ad) -> Share:
    if not (name := ad.text("name")):
        raise ValueError("the ad names no submitter")
    usage = ad.number("weightedaccumulatedusage") or ad.number("accumulatedusage")
    if ad.flag("isaccountinggroup"):
        return Share(kind="group", name=name, usage=usage)
    group = ad.text("accountinggroup")
    user = name.partition("@")[0].removeprefix(f"{group}.")
    return Share(kind="user", name=user, parent=None if group == _NO_GROUP else group, usage=usage)


def read_shares(ads: list[Ad]) -> Reading:
    reading = Reading("fairshare")
    shares = [share for share in each(ads, _share, reading.unreadable) if share.name != _NO_GROUP]
    total = sum(share.usage or 0 for share in shares if share.kind == "user")
    reading.shares = [replace(s, usage_share=s.usage / total) if total and s.usage is not None else s for s in shares]
    return reading
