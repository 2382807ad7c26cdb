"""Maui's and Moab's fairshare table, their blocked jobs, and the speed factors in their configuration."""

import re

from hpcvitals.model import Share
from hpcvitals.schedulers.interface import Damaged, Reading

FAIRSHARE = re.compile(rb"^(?:FairShare Information\s*$|FSInterval +% +Target)", re.MULTILINE)
CONFIG = re.compile(rb"^[ \t]*(?:(?:NODECFG|RMCFG|SCHEDCFG)\[[^\]\n]+\]|SERVERHOST|RMPOLLINTERVAL)[ \t]", re.MULTILINE)
SHOWQ = re.compile(rb"^active jobs-{5}", re.MULTILINE | re.IGNORECASE)
SPEED_OF, BLOCKED = "speed of ", "blocked "  # With a node's name or a job's id, the keys of facts.
EVERY_NODE = "DEFAULT"

_KINDS = {"USER": "user", "GROUP": "group", "ACCT": "account", "ACCOUNT": "account", "QOS": "qos", "CLASS": "class"}
_ROW = re.compile(r"(\s*)(\S+?)\*?\s+(\d+\.\d+)\s+(?:-+|(\d+\.\d+)[-+^]?)((?:\s+(?:-+|\d+\.\d+))*)\s*")
_WHOLE_CELL = re.compile(r"(?:\.\d\d[-+^]?|-{7})\s*$")
_NODECFG = re.compile(r"\s*NODECFG\[([^\]]+)\](.*)", re.IGNORECASE)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_SPEED = re.compile(r"(?<!\S)SPEED=(\S*)", re.IGNORECASE)


def read_fairshare(text: str) -> Reading:
    if not (heading := re.search(r"^FSInterval +% +Target(.*)", text, re.MULTILINE)) or "\nTotalUsage" not in text:
        raise Damaged("is cut off", "fairshare")
    final_line = text[text.rfind("\n") + 1 :]
    if final_line.strip() and not (
        _WHOLE_CELL.search(final_line) and len(final_line.split()) >= 3 + len(heading[1].split())
    ):
        raise Damaged("is cut off", "fairshare")
    reading, lines = Reading("fairshare"), text.splitlines()
    kind, parent = None, None
    for number, line in enumerate(lines, 1):
        if line.strip() in _KINDS:
            kind, parent = _KINDS[line.strip()], None
        elif kind is None or not line.strip("- \t"):
            continue
        elif not (row := _ROW.fullmatch(line)):
            reading.unreadable.append(f"line {number} is not a row of the fairshare table")
        else:
            name, usage, target = row[2], float(row[3]), float(row[4]) / 100 if row[4] else None
            if row[1] and parent:
                # Moab's relative mode: a user's percentages are of the account above it.
                target = target * parent.target if target is not None and parent.target else None
                part = usage / 100 * (parent.usage_share or 0)
                share = Share(kind="user", name=name, parent=parent.name, usage=usage, usage_share=part, target=target)
            else:
                share = parent = Share(kind=kind, name=name, usage=usage, usage_share=usage / 100, target=target)
            if name != "DEFAULT":  # A template, not an entry.
                reading.shares.append(share)
    return reading


def read_blocked(text: str) -> Reading:
    """From `showq`. To Torque, a job that a limit or a deferral keeps back is merely queued."""
    sections = re.split(r"^blocked jobs-{5}.*", text, maxsplit=1, flags=re.MULTILINE | re.IGNORECASE)
    if len(sections) < 2 or "total job" not in sections[1].lower():
        raise Damaged("is cut off", "job_details")
    rows = re.findall(r"^(\d+(?:\[\d+\])?)\S* +\S+ +([A-Za-z]+) +\d+ ", sections[1], re.MULTILINE)
    return Reading("job_details", facts={BLOCKED + job: state for job, state in rows})


def read_config(text: str) -> Reading:
    reading = Reading("config", facts={"maui.cfg": "read"})
    continued = ""
    for number, line in enumerate(text.splitlines(), 1):
        line = continued + line.partition("#")[0].rstrip()
        continued = line[:-1] + " " if line.endswith("\\") else ""
        if continued or not (setting := _NODECFG.match(line)):
            continue
        for speed in _SPEED.findall(_QUOTED.sub("", setting[2])):
            if re.fullmatch(r"[0-9]{1,6}\.?[0-9]*|\.[0-9]+", speed):
                reading.facts[SPEED_OF + setting[1].strip()] = speed
            else:
                reading.unreadable.append(f"line {number}: SPEED={speed} is not a number")
    return reading
