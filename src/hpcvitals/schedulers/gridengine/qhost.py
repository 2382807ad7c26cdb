"""qhost -xml, with any of -j, -q and -F."""

import re
from collections import Counter

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.markup import attributes, document, pieces, text_of
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.records import Host, Instance, Listing, Row, place_of
from hpcvitals.schedulers.gridengine.values import job_number, moment, whole, word
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.lines import Lines

ONLY_STARTED = "qhost lists no waiting jobs"
_HOST, _JOB = re.compile(rb"<host[\s/>]"), re.compile(r"<job[\s/>]")
_ELEMENT = re.compile(r"<(hostvalue|resourcevalue|queuevalue|queue)\s([^>]*)>([^<]*)")
_JOB_NUMBER = re.compile(r"""[^>]*?name=['"]([^'"]*)""")
_JOB_VALUE = re.compile(
    r"""name=['"](job_name|job_owner|job_state|start_time|taskid|pe_master|qinstance_name|queue_name)['"][^>]*>([^<]*)"""
)


def _host(text: str) -> Host:
    host = Host()
    queues: dict[str, dict[str, str]] = {}
    values: dict[str, str] = {}
    for tag, inside, value in _ELEMENT.findall(text):
        has = attributes(inside)
        name = has.get("name", "")
        if tag == "queue":
            values = queues[name] = {}
        elif tag == "queuevalue":
            values[name] = value
        elif tag == "resourcevalue":
            host.note(name, value, has.get("dominance", ""))
        elif name == "arch_string":
            host.arch = word(value)
        else:
            host.note(name, value)
    host.silent = not host.has_load
    for queue, values in queues.items():
        slots, used, reserved = (whole(values.get(name)) for name in ("slots", "slots_used", "slots_resv"))
        host.instances[queue] = Instance(slots, used, word(values.get("state_string")) or "", reserved)
    return host


def _add_job(placer: Placer, text: str, copies: int, host: str, clock: Clock) -> None:
    get, named = dict(_JOB_VALUE.findall(text)).get, _JOB_NUMBER.match(text)
    row = Row(
        job_number(named[1] if named else None),
        word(get("taskid")),
        word(get("job_state")) or "r",
        name=text_of(get("job_name", "")) or None,
        user=word(get("job_owner")),
        slots=copies,
        started=clock.past(moment(get("start_time"))),
    )
    queue, _ = place_of(get("qinstance_name") or get("queue_name"))
    placer.add(row, (queue, host), word(get("pe_master")))


def with_queues(nodes: Listing) -> list[Reading]:
    if any(host.instances for host in nodes.hosts.values()):
        return [nodes, Reading("queues")]
    if nodes.hosts:
        nodes.trust -= 2
        nodes.detail = "without -q, qhost shows no slot limits, and no host as disabled or in error"
    return [nodes]


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    nodes, placer = Listing("nodes", trust=5), Placer()
    jobs = Listing("jobs", detail=ONLY_STARTED, trust=2, epochs=True)
    lines = Lines(data := document(data, "qhost", ("host",), "nodes"))
    for start, end in pieces(data, _HOST):
        text = data[start:end].decode(errors="replace")
        if (name := attributes(text[: text.find(">")]).get("name", "")) == "global":
            continue
        own, *rows = _JOB.split(text)
        for row, copies in Counter(rows).items():  # A job has a row for each slot, and they are alike.
            body, _, following = row.partition("</job>")
            own += following
            try:
                _add_job(placer, body, copies, name, clock)
            except ValueError as error:
                line = lines.at(start) + text.count("\n", 0, text.find(row))
                jobs.unreadable.append(f"line {line}: {error}")
        try:
            if not name:
                raise ValueError("a host has no name")
            nodes.hosts[name] = _host(own)
        except ValueError as error:
            nodes.unreadable.append(f"line {lines.at(start)}: {error}")
    jobs.rows = placer.rows(nodes.hosts)
    return with_queues(nodes) + ([jobs] if jobs.rows or jobs.unreadable else [])
