"""Where raw output comes from: a live capture, snapshots, or saved files."""

import re
import shutil
from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime, tzinfo
from pathlib import Path

from msgspec.structs import replace

from hpcvitals.capture.live import Progress, record
from hpcvitals.capture.recording import Output, Recording
from hpcvitals.capture.saved import Opened
from hpcvitals.errors import InputError, suggest
from hpcvitals.inventory import Head, Plan, Site, read_site
from hpcvitals.model import SOURCES
from hpcvitals.schedulers import SCHEDULERS, scheduler_named
from hpcvitals.text import listing
from hpcvitals.text.zones import parse_zone


class Origin:
    def __init__(
        self,
        inventory: Path | None = None,
        snapshots: Sequence[Path] = (),
        at: str | None = None,
        timezone: str | None = None,
    ) -> None:
        self.site: Site | None = read_site(inventory) if inventory else None
        self.snapshots = list(snapshots)
        self.at: datetime | None = None
        self.zone: tzinfo | None = None
        # Absolute, so that a command made from them works in any folder.
        self.arguments = [f"--snapshot={path.absolute()}" for path in snapshots]
        if inventory:
            self.arguments.append(f"--inventory={inventory.absolute()}")
        if at is not None:
            self.at = _parse_time(at)
            self.arguments.append(f"--at={at}")
        if timezone is not None:
            try:
                self.zone = parse_zone(timezone)
            except ValueError as error:
                raise InputError(f"--timezone {error}") from error
            self.arguments.append(f"--timezone={timezone}")
        for head in self.site.heads if self.site else ():
            scheduler_named(head.scheduler)
            for name in set(head.skip_sources) - SOURCES.keys():
                raise InputError(f"hpcvitals_skip_sources of {head.name} has {name}; {suggest(name, SOURCES)}")

    @classmethod
    def from_options(cls, options: Namespace) -> "Origin":
        return cls(options.inventory, options.snapshot or (), options.at, options.timezone)

    @property
    def live(self) -> bool:
        return not self.snapshots

    def recordings(self, progress: Progress | None = None) -> list[Recording]:
        if self.live:
            return record([(h, scheduler_named(h.scheduler).questions()) for h in self._heads()], progress)
        opened = Opened()
        for path in self.snapshots:
            opened.add(path)
        recordings = opened.recordings + _saved_files(opened)
        return [_described(recording, self.site, len(recordings)) for recording in recordings]

    def _heads(self) -> list[Head]:
        if self.site and not self.site.heads:
            raise InputError(f"no host in {self.site.path} has hpcvitals_scheduler, so there is no cluster to ask")
        if self.site:
            return self.site.heads
        found = [name for name, scheduler in SCHEDULERS.items() if shutil.which(scheduler.program)]
        if not found:
            programs = ", ".join(scheduler.program for scheduler in SCHEDULERS.values())
            raise InputError(f"no scheduler is on PATH ({programs}): give --inventory or --snapshot, or try demo")
        return [Head(name="", scheduler=name) for name in found]


def _parse_time(text: str) -> datetime:
    try:
        if 1970 < (moment := datetime.fromisoformat(text)).year < 9000:
            return moment
    except ValueError:
        pass
    raise InputError(f"--at {text} is not an ISO time such as 2026-03-01T09:30:00Z")


def _damage(data: bytes) -> str | None:
    """What is wrong with a file that no scheduler recognises, if it was meant to be output."""
    if data.lstrip()[:1] == b"{" and data.count(b"{") > data.count(b"}"):
        return "is cut off"
    if error := re.match(rb"\s*(?:[\w/-]+: )+(?:error|fatal|command not found|Permission denied)\b.*", data[:300]):
        return f"holds an error message: {error[0].strip().decode(errors='replace')}"
    return None


def _refusal(file: Output) -> str:
    if not file.stdout.strip():
        return f"{file.label} is empty"
    if damage := _damage(file.stdout):
        return f"{file.label} {damage}"
    if command := next(filter(None, (s.better_command(file.stdout) for s in SCHEDULERS.values())), None):
        return f"{file.label} has cut or unnamed columns; save the output of `{command}` instead"
    return f"{file.label} is not scheduler output that hpcvitals recognises"


def _saved_files(opened: Opened) -> list[Recording]:
    """Files that are named must all be usable. A folder may hold other things too."""
    outputs: dict[str, list[Output]] = {}
    others = []
    for file in opened.files:
        if name := next((name for name, s in SCHEDULERS.items() if s.recognises(file.stdout)), None):
            outputs.setdefault(name, []).append(file)
        elif file.required:
            raise InputError(_refusal(file))
        else:
            others.append(file)
    if not outputs and not opened.recordings:
        raise InputError("there is no scheduler output to read" + (f": {_refusal(others[0])}" if others else ""))
    # An empty file is accounted for if the command's error message was saved beside it.
    explained = {re.sub(r"\.(std)?err$", "", file.label) for files in outputs.values() for file in files}
    empty = [f.label for f in others if not f.stdout.strip() and not f.label.endswith("err")]
    empty = [label for label in empty if label not in explained]
    damaged = [f"{listing(empty, 3)} {'is' if len(empty) == 1 else 'are'} empty"] if empty else []
    damaged += [f"{file.label} {damage}" for file in others if (damage := _damage(file.stdout))]
    return [
        Recording(
            scheduler=name,
            outputs=files,
            file_time=opened.file_time,
            ignored_files=tuple(file.label for file in others if file.stdout.strip()),
            damaged_files=tuple(damaged),
        )
        for name, files in outputs.items()
    ]


def _overlaid(stored: Plan, given: Plan) -> Plan:
    everywhere = given.head.keys()
    anywhere = everywhere | {key for settings in given.hosts.values() for key in settings}
    hosts = {name: {k: v for k, v in own.items() if k not in everywhere} for name, own in stored.hosts.items()}
    return Plan(
        head=stored.head | given.head,
        hosts=hosts | {name: hosts.get(name, {}) | own for name, own in given.hosts.items()},
        listed=stored.listed,
        overrides={key: value for key, value in stored.overrides.items() if key not in anywhere},
    )


def _described(recording: Recording, site: Site | None, clusters: int) -> Recording:
    """An inventory with this cluster's head replaces what is stored. One with no head adds to it."""
    if site is None:
        return recording
    heads = [head for head in site.heads if head.scheduler == recording.scheduler]
    named = [head for head in heads if head.name == recording.head or (head.cluster or head.name) == recording.cluster]
    if len(heads) > 1 and not named:
        raise InputError(f"{site.path} has several {recording.scheduler} heads, and the snapshot names none of them")
    if head := next(iter(named or (heads if clusters == 1 or not recording.head else ())), None):
        return replace(recording, plan=head.plan, cluster=recording.cluster or head.cluster)
    return replace(recording, plan=_overlaid(recording.plan, site.plan))
