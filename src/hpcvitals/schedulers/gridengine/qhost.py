"""qhost -xml, with any of -j, -q and -F."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.markup import attributes, document, pieces, text_of
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.records import Host, Instance, Listing, Row, is_noted, place_of
from hpcvitals.schedulers.gridengine.values import job_number, moment, whole, word
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.lines import Lines

ONLY_STARTED = "qhost lists no waiting jobs"
_word = lru_cache(maxsize=4096)(word)  # For those that recur, which are then also held only once.
_HOST, _JOB = re.compile(rb"<host[\s/>]"), re.compile(r"<job[\s/>]")
_ELEMENT = re.compile(r"<(hostvalue|resourcevalue|queuevalue|queue)\s([^<>]*)>([^<]*)")
_JOB_NUMBER = re.compile(r"""[^>]*?name=['"]([^'"]*)""")
_JOB_VALUE = re.compile(
    r"""name=['"](job_name|job_owner|job_state|start_time|taskid|pe_master|qinstance_name|queue_name)['"][^>]*>([^<]*)"""
)
# A whole row as Son of Grid Engine lays it out. One match is far quicker than one for each value.
_USUAL_JOB = re.compile(
    (
        r"name='(\d++)'>{0}priority{2}{0}qinstance_name'>([^<]++)</jobvalue>{0}job_name{1}{0}job_owner{1}"
        r"{0}job_state{1}{0}start_time{1}(?:{0}queue_name{2})?{0}pe_master{1}(?:{0}taskid{1})?\s*+</job>\s*+"
    ).format(r"\n *+<jobvalue jobid='[^']*+' name='", r"'>([^<]*+)</jobvalue>", r"'>[^<]*+</jobvalue>")
)


@lru_cache(maxsize=1024)
def _meaning(tag: str, inside: str) -> tuple[str, str] | None:
    """An element's name and dominance, or None for one of the many figures that are not read."""
    has = attributes(inside)
    name, dominance = has.get("name", ""), has.get("dominance", "") if tag == "resourcevalue" else "hl"
    return (name, dominance) if "queue" in tag or name == "arch_string" or is_noted(name, dominance) else None


def _host(text: str) -> Host:
    host = Host()
    queues: dict[str, dict[str, str]] = {}
    values: dict[str, str] = {}
    for tag, inside, value in _ELEMENT.findall(text):
        if not (meaning := _meaning(tag, inside)):
            continue
        name, dominance = meaning
        if tag == "queue":
            values = queues[name] = {}
        elif tag == "queuevalue":
            values[name] = value
        elif name == "arch_string" and tag == "hostvalue":
            host.arch = _word(value)
        else:
            host.note(name, value, dominance)
    host.silent = not host.has_load
    for queue, values in queues.items():
        slots, used, reserved = (whole(values.get(name)) for name in ("slots", "slots_used", "slots_resv"))
        host.instances[queue] = Instance(slots, used, word(values.get("state_string")) or "", reserved)
    return host


def _job_values(text: str) -> tuple[str | None, ...]:
    """From a row in any layout, in the order of `_USUAL_JOB`."""
    get, named = dict(_JOB_VALUE.findall(text)).get, _JOB_NUMBER.match(text)
    others = map(get, ("job_name", "job_owner", "job_state", "start_time", "pe_master", "taskid"))
    return job_number(named[1] if named else None), get("qinstance_name") or get("queue_name"), *others


def _add_job(placer: Placer, values: tuple[Any, ...], copies: int, host: str, clock: Clock) -> None:
    number, instance, name, owner, state, start, role, task = values
    row = Row(
        number,
        _word(task),
        _word(state) or "r",
        text_of(name) or None if name else None,
        _word(owner),
        slots=copies,
        started=clock.past(moment(start)),
    )
    placer.add(row, (place_of(instance)[0], host), _word(role))


def with_queues(nodes: Listing) -> list[Reading]:
    if any(host.instances for host in nodes.hosts.values()):
        return [nodes, Reading("queues")]
    if nodes.hosts:
        nodes.trust -= 2
        nodes.detail = "without -q, qhost shows no slot limits, and no host as disabled or in error"
    return [nodes]


def _scan(data: bytes, clock: Clock) -> list[Reading]:
    nodes, placer = Listing("nodes", trust=5), Placer()
    jobs = Listing("jobs", detail=ONLY_STARTED, trust=2, epochs=True)
    lines = Lines(data)
    for start, end in pieces(data, _HOST):
        text = data[start:end].decode(errors="replace")
        if (name := attributes(text[: text.find(">")]).get("name", "")) == "global":
            continue
        own, *rows = _JOB.split(text)
        for row, copies in Counter(rows).items():  # A job has a row for each slot, and they are alike.
            if not (usual := _USUAL_JOB.match(row)):
                body, _, following = row.partition("</job>")
            own += row[usual.end() :] if usual else following
            try:
                _add_job(placer, usual.groups() if usual else _job_values(body), copies, name, clock)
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


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    with document(data, "qhost", ("host",), "nodes") as body:
        return _scan(body, clock)
