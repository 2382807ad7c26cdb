"""`scontrol ping`, `scontrol show config` and `sdiag` as text."""

import calendar
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from hpcvitals.model import Service
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Reading

CONTROLLER = "slurmctld"
DATABASE = "slurmdbd"

PING = re.compile(r"^[ \t]*Slurmctld\((\w+)\) at (\S+) is (\w+)", re.MULTILINE)
_SETTING = re.compile(r"^[ \t]*+(\w++) ++= (.*)", re.MULTILINE)
_SDIAG_TIME = re.compile(r"sdiag output at \w+ (\w+) +(\d+) (\d+):(\d+):(\d+) (\d{4})(?: \((\d+)\))?")


def controllers(pings: Iterable[tuple[str, bool]]) -> list[Service]:
    """From each controller's host and whether it answered, the primary first."""
    return [
        Service(
            name=f"{CONTROLLER}-backup{position}" if position else CONTROLLER,
            role="backup" if position else "controller",
            host=host,
            responding=responding,
        )
        for position, (host, responding) in enumerate(pings)
    ]


def read_ping(text: str, clock: Clock) -> Reading:
    pings = {role: (host, state) for role, host, state in PING.findall(text)}.values()
    half_a_line = text.rpartition("\n")[2].startswith("S") and not text.rstrip().endswith(("UP", "DOWN"))
    if half_a_line or any(state not in ("UP", "DOWN") for _, state in pings):
        raise Damaged("is cut off", "services")
    return Reading("services", services=controllers((host, state == "UP") for host, state in pings))


def read_config(text: str, clock: Clock) -> Reading:
    settings = {key: value.rstrip() for key, value in reversed(_SETTING.findall(text))}
    if "SLURM_VERSION" not in settings:
        raise Damaged("is cut off", "config")
    if stamp := re.search(r"Configuration data as of (\S+)", text):
        with suppress(ValueError):
            clock.past(stamp[1])
    return Reading("config", facts=settings)


def _wall_time(stamp: re.Match[str]) -> datetime:
    day, hour, minute, second, year = map(int, stamp.groups()[1:6])
    return datetime(year, list(calendar.month_abbr).index(stamp[1]), day, hour, minute, second, tzinfo=UTC)


def zone_of(data: bytes) -> str | None:
    """sdiag gives one moment both as local time and as an epoch."""
    if (stamp := _SDIAG_TIME.search(data[:4096].decode(errors="replace"))) and stamp[7]:
        with suppress(ValueError):
            minutes = round((_wall_time(stamp).timestamp() - int(stamp[7])) / 60)
            return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}{abs(minutes) % 60:02}"
    return None


def read_sdiag(text: str, clock: Clock) -> Reading:
    # The backfill section repeats the main one's labels, and its cycles are long by design.
    main, complete, _ = text.partition("Backfilling stats")
    if not complete:
        raise Damaged("is cut off", "statistics")
    if stamp := _SDIAG_TIME.search(main):
        with suppress(ValueError):
            clock.past(stamp[7] or _wall_time(stamp).replace(tzinfo=None).isoformat())
    labels = {
        "Mean cycle": "schedule_cycle_mean",
        "DBD Agent queue size": "dbd_agent_queue_size",
        "Jobs pending": "jobs_pending",
        "Jobs running": "jobs_running",
    }
    figures = re.findall(r"^[ \t]*+([\w ]++):[ \t]++(\d++)[ \t]*$", main, re.MULTILINE)
    return Reading("statistics", facts={labels[label]: value for label, value in figures if label in labels})
