"""The server, its queues, its reservations and the fairshare tree."""

import re

from hpcvitals.model import Queue, Reservation, Service, Share
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.pbs.job_states import RESERVATION_QUEUE
from hpcvitals.schedulers.pbs.reading import SERVER, PbsReading
from hpcvitals.schedulers.pbs_family import values
from hpcvitals.schedulers.pbs_family.history import limit_facts
from hpcvitals.schedulers.pbs_family.records import Record, each

_SHARE = re.compile(
    r"\s*(\S+?)\s*: Grp: (-?\d+)\s+cgrp: (-?\d+)\s+Shares: -?\d+\s+Usage: (\d+(?:\.\d+)?)\s+Perc:\s*(\d+(?:\.\d+)?)%"
)


def read_server(records: list[Record]) -> list[PbsReading]:
    if not records or "server_state" not in records[0].attributes:
        raise Damaged("does not give the server's state", "services")
    name, said = records[0].name, records[0].attributes
    scheduling = values.flag(said.get("scheduling"))
    service = Service(
        name=SERVER,
        role="controller",
        host=said.get("server_host", name),
        responding=True,
        scheduling=scheduling,
        paused_because="the server's attribute scheduling is False" if scheduling is False else None,
    )
    facts = {"pbs_server": name, "query_other_jobs": "False"}  # It is off once it is unset.
    facts |= {key: said[key] for key in ("pbs_version", "query_other_jobs") if key in said} | limit_facts(None, said)
    return [PbsReading("services", services=[service], facts=facts), PbsReading("config")]


def _queue(record: Record) -> Queue:
    said = record.attributes
    if "queue_type" not in said:
        raise KeyError("queue_type")
    # Both are False until they are set.
    enabled, started = bool(values.flag(said.get("enabled"))), bool(values.flag(said.get("started")))
    return Queue(
        name=record.name,
        open=enabled and started,
        state=f"{'enabled' if enabled else 'disabled'}, {'started' if started else 'stopped'}",
        on_schedule=bool(RESERVATION_QUEUE.fullmatch(record.name)),
        min_nodes=values.number(said.get("resources_min.nodect")),
        max_nodes=values.number(said.get("resources_max.nodect")),
        max_time=values.duration(said.get("resources_max.walltime")),
    )


def read_queues(records: list[Record]) -> PbsReading:
    reading = PbsReading("queues", attributes={record.name: record.attributes for record in records})
    reading.queues = each(records, _queue, reading.unreadable)
    for record in records:
        reading.facts |= limit_facts(record.name, record.attributes)
    return reading


def _reservation(record: Record, clock: Clock) -> Reservation:
    said, name = record.attributes, record.name.partition(".")[0]
    values.past(said.get("mtime"), clock)
    state = said["reserve_state"]
    return Reservation(
        name=name,
        nodes=tuple(values.exec_vnode(said.get("resv_nodes"))),
        start=values.time(said.get("reserve_start"), clock),
        end=values.time(said.get("reserve_end"), clock),
        # One that has lost a node is degraded, whether it has begun or not.
        active=None if state in ("RESV_DEGRADED", "RESV_IN_CONFLICT") else state == "RESV_RUNNING",
        maintenance=name.startswith("M"),
    )


def read_reservations(records: list[Record], clock: Clock) -> PbsReading:
    reading = PbsReading("reservations")
    reading.reservations = each(records, lambda record: _reservation(record, clock), reading.unreadable)
    return reading


def read_shares(text: str) -> PbsReading:
    reading = PbsReading("fairshare")
    rows = []
    for at, line in enumerate(text.split("\n"), 1):
        if match := _SHARE.match(line):
            rows.append(match.groups())
        elif rows and line.strip():
            reading.unreadable.append(f"line {at}: not a row of the fairshare tree")
    if not rows or (text[text.rfind("\n") + 1 :].strip() and not text.rstrip().endswith("%")):
        raise Damaged("is cut off", "fairshare")
    names = {own: name for name, parent, own, _, _ in rows if parent != "-1"}
    parents = {parent for _, parent, _, _, _ in rows}
    total = next((float(usage) for _, parent, _, usage, _ in rows if parent == "-1"), 0)
    reading.shares = [
        Share(
            kind="group" if (own in parents and own != "-1") or name == "unknown" else "user",
            name=name,
            parent=names.get(parent),
            usage=float(usage),
            # PBS never lets a usage fall below 1, the root's included.
            usage_share=(float(usage) / total if float(usage) > 1 else 0) if total else None,
            target=float(percent) / 100,
        )
        for name, parent, own, usage, percent in rows
        if name != "TREEROOT"
    ]
    return reading
