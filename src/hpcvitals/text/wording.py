"""Numbers and names as a sentence needs them."""

from collections.abc import Sequence
from datetime import timedelta


def printable(text: str) -> str:
    """Control and other invisible characters as visible escapes, so that text stays text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Sequence[str], most: int = 5) -> str:
    if len(items) <= most:
        return ", ".join(items)
    return f"{', '.join(items[:most])} and {len(items) - most:,} more"


def duration(span: timedelta) -> str:
    seconds = max(0, int(span.total_seconds()))
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    if days:
        return count(days, "day") + (f" {hours} h" if hours and days < 10 else "")
    if hours:
        return f"{hours} h" + (f" {minutes} min" if minutes else "")
    return f"{minutes} min" if minutes else f"{seconds} s"


def size(byte_count: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while byte_count >= 1024 and len(units) > 1:
        byte_count /= 1024
        del units[0]
    return f"{round(byte_count, 1 if byte_count >= 10 else 2):g} {units[0]}"
