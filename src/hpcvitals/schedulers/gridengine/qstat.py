"""qstat -xml, with any of -f, -F, -r, -ext, -g and -explain."""

import re
from functools import lru_cache

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.markup import attributes, document, pieces, text_of
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.records import Host, Instance, Listing, Request, Row, one_record, place_of
from hpcvitals.schedulers.gridengine.values import duration, job_number, moment, task_count, whole, word
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.lines import Lines

_RECORD = re.compile(rb"<(?:Queue-List|job_list)[\s/>]")
_LEAF = re.compile(r"<(\w+)>([^<]*)")
_NAME = re.compile(r"<name>([^<]*)")
_REASON = re.compile(r"<(?:message|load-alarm-reason|suspend-alarm-reason)>([^<]+)")
_RESOURCE = re.compile(r"<resource\s([^<>]*)>([^<]*)")
_REQUESTED = re.compile(r"<(hard_request|hard_req_queue|requested_pe|predecessor_jobs)(\s[^<>]*)?>([^<]*)")


def _add_instance(hosts: dict[str, Host], text: str) -> None:
    get = dict(_LEAF.findall(text)).get
    queue, name = place_of(get("name"))
    slots, used, reserved = (whole(get(tag)) for tag in ("slots_total", "slots_used", "slots_resv"))
    instance = Instance(slots, used, word(get("state")) or "", reserved)
    instance.messages = tuple(" ".join(text_of(reason).split()) for reason in _REASON.findall(text))
    host = hosts.get(name) or Host(arch=word(get("arch")))
    host.note("load_avg", get("load_avg"))
    host.note("np_load_avg", get("np_load_avg") or get("np_load"))
    for inside, value in _RESOURCE.findall(text):
        has = attributes(inside)
        host.note(has.get("name", ""), value, has.get("type", ""))
        if has.get("name") == "h_rt":
            instance.max_time = duration(value)
    host.instances[queue] = instance
    hosts[name] = host


def _request(text: str) -> Request:
    found = [
        (tag, attributes(has).get("name", ""), text_of(value).strip()) for tag, has, value in _REQUESTED.findall(text)
    ]
    return Request(
        resources=tuple((name, value) for tag, name, value in found if tag == "hard_request"),
        queues=tuple(value for tag, _, value in found if tag == "hard_req_queue"),
        parallel=next((name for tag, name, _ in found if tag == "requested_pe"), None),
        waits_for=tuple(value for tag, _, value in found if tag == "predecessor_jobs"),
    )


@lru_cache(maxsize=4096)
def _ending(text: str) -> tuple[Request, list[tuple[str, str]]]:
    """What follows a job's name is the same in many jobs."""
    return _request(text), _LEAF.findall(text)


def _add_job(placer: Placer, text: str, instance: str | None, clock: Clock) -> None:
    text, with_requests, ending = text.partition("</full_job_name>")
    request, more = _ending(ending)
    get = dict(_LEAF.findall(text) + more).get
    if not (state := word(get("state"))):
        raise ValueError("a job has no state")
    if "z" in state or "zombie" in text[:30]:  # It has ended, and qstat does not say how.
        return
    row = Row(
        job_number(get("JB_job_number")),
        word(get("tasks")),
        state,
        name=text_of(get("full_job_name") or get("JB_name", "")) or None,
        user=word(get("JB_owner")),
        project=word(get("JB_project")),
        slots=whole(get("slots")),
        submitted=clock.past(moment(get("JB_submission_time"))),
        started=clock.past(moment(get("JAT_start_time"))),
        cpu_time=duration(get("cpu_usage")),
        request=request if with_requests else None,
    )
    if row.tasks:
        task_count(row.tasks)
    role = word(get("master"))
    if instance is None:
        instance, row.master_only = word(get("queue_name")), role is None
    placer.add(row, place_of(instance) if instance else None, role)


def with_nodes(jobs: Listing, nodes: Listing) -> list[Reading]:
    if not nodes.hosts and not nodes.unreadable:
        return [jobs]
    jobs.trust += 1
    return [jobs, nodes, Reading("queues")]


def _scan(data: bytes, clock: Clock) -> list[Reading]:
    nodes, jobs, placer = Listing("nodes", trust=4), Listing("jobs", trust=3), Placer()
    lines = Lines(data)
    instance, own, opened = None, "", 0  # With -f: the queue instance that we are in, its own text, and its start.
    for start, end in pieces(data, _RECORD):
        text = data[start:end].decode(errors="replace")
        if text[1] == "Q":
            instance, own, opened = name[1] if (name := _NAME.search(text)) else "", "", start
        else:
            body, _, text = text.partition("</job_list>")
            try:
                _add_job(placer, body, instance, clock)
            except ValueError as error:
                jobs.unreadable.append(f"line {lines.at(start)}: {error}")
        if instance is not None:
            own += text
            if "</Queue-List>" in text:
                with one_record(nodes, lines.at(opened)):
                    _add_instance(nodes.hosts, own)
                instance = None
    jobs.rows = placer.rows(nodes.hosts)
    return with_nodes(jobs, nodes)


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    with document(data, "job_info", ("Queue-List", "job_list"), "jobs") as body:
        return _scan(body, clock)
