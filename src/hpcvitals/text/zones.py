"""Time zones by name or offset."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


def parse_zone(name: str) -> tzinfo:
    """Europe/Oslo, UTC or +0100. Raises ValueError for anything else."""
    if name.upper() in ("UTC", "Z"):
        return UTC
    try:
        if offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)", name):
            span = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
            return timezone(-span if offset[1] == "-" else span)
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f"{name} is not a time zone such as Europe/Oslo or +01:00") from error
