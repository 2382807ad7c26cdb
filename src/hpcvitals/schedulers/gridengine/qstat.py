"""qstat -xml, with any of -f, -F, -r, -ext, -g and -explain."""

import re

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.records import Host, Instance, Listing, Request, Row, one_record, place_of
from hpcvitals.schedulers.gridengine.values import duration, free_text, job_number, moment, task_count, whole, word
from hpcvitals.schedulers.interface import Reading
from hpcvitals.schedulers.xml import Element, elements

# Nothing uses this namespace, and the parser refuses a document where a pasted line break has spoilt its address.
_SCHEMA = re.compile(rb'xmlns:xsd="[^"<>]*"')
_REASONS = ("message", "load-alarm-reason", "suspend-alarm-reason")


def _add_instance(hosts: dict[str, Host], element: Element) -> None:
    values = {child.tag: child.text for child in element}
    queue, name = place_of(values.get("name"))
    slots, used, reserved = (whole(values.get(tag)) for tag in ("slots_total", "slots_used", "slots_resv"))
    instance = Instance(slots, used, word(values.get("state")) or "", reserved)
    reasons = (free_text(child.text) for child in element.iterchildren(*_REASONS))
    instance.messages = tuple(" ".join(reason.split()) for reason in reasons if reason)
    host = hosts.get(name) or Host(arch=word(values.get("arch")))
    host.note("load_avg", values.get("load_avg"))
    host.note("np_load_avg", values.get("np_load_avg") or values.get("np_load"))
    for resource in element.iterchildren("resource"):
        host.note(resource.get("name", ""), resource.text, resource.get("type", ""))
        if resource.get("name") == "h_rt":
            instance.max_time = duration(resource.text)
    host.instances[queue] = instance
    hosts[name] = host


def _request(element: Element) -> Request:
    def texts(tag: str) -> tuple[str, ...]:
        return tuple((child.text or "").strip() for child in element.iterchildren(tag))

    names = [child.get("name", "") for child in element.iterchildren("hard_request")]
    parallel = next((child.get("name") for child in element.iterchildren("requested_pe")), None)
    resources = tuple(zip(names, texts("hard_request"), strict=True))
    return Request(resources, texts("hard_req_queue"), parallel, texts("predecessor_jobs"))


def _add_job(placer: Placer, element: Element, clock: Clock) -> None:
    values = {child.tag: child.text for child in element}
    if not (state := word(values.get("state"))):
        raise ValueError("a job has no state")
    if "z" in state or element.get("state") == "zombie":  # It has ended, and qstat does not say how.
        return
    row = Row(
        job_number(values.get("JB_job_number")),
        word(values.get("tasks")),
        state,
        name=free_text(values.get("full_job_name") or values.get("JB_name")),
        user=word(values.get("JB_owner")),
        project=word(values.get("JB_project")),
        slots=whole(values.get("slots")),
        submitted=clock.past(moment(values.get("JB_submission_time"))),
        started=clock.past(moment(values.get("JAT_start_time"))),
        cpu_time=duration(values.get("cpu_usage")),
        request=_request(element) if "full_job_name" in values else None,
    )
    if row.tasks:
        task_count(row.tasks)
    parent, role = element.getparent(), word(values.get("master"))
    if parent is not None and parent.tag == "Queue-List":
        where = parent.findtext("name")
    else:
        where, row.master_only = word(values.get("queue_name")), role is None
    placer.add(row, place_of(where) if where else None, role)


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    nodes, jobs, placer = Listing("nodes", trust=4), Listing("jobs", trust=3), Placer()
    data = _SCHEMA.sub(lambda match: b"\n" * match[0].count(b"\n"), data, count=1)
    # A queue instance ends after the jobs inside it, and needs nothing of them.
    for element in elements(data, ("Queue-List", "job_list"), "jobs"):
        if element.tag == "job_list":
            with one_record(jobs, element.sourceline):
                _add_job(placer, element, clock)
        else:
            with one_record(nodes, element.sourceline):
                _add_instance(nodes.hosts, element)
    jobs.rows = placer.rows(nodes.hosts)
    if not nodes.hosts and not nodes.unreadable:
        return [jobs]
    jobs.trust += 1
    return [jobs, nodes, Reading("queues")]
