"""qhost, as XML with any of -j, -q and -F, and as its plain table."""

import re

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.records import Host, Instance, Listing, Row, one_record, place_of
from hpcvitals.schedulers.gridengine.values import free_text, job_number, moment, whole, word
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.xml import Element, elements

HEADER = re.compile(rb"^HOSTNAME +ARCH +NCPU .*", re.MULTILINE)
ONLY_STARTED = "qhost lists no waiting jobs"
_COLUMNS = {
    "NCPU": "num_proc",
    "NCOR": "m_core",
    "NTHR": "m_thread",
    "LOAD": "load_avg",
    "NLOAD": "np_load_avg",
    "MEMTOT": "mem_total",
    "MEMUSE": "mem_used",
    "SWAPTO": "swap_total",
}
_QUEUE_LINE = re.compile(r" {3}(\S+) +[A-Z]+ +(?:(\d{1,9})/)?(\d{1,9})/(\d{1,9})(?: +([A-Za-z]*))? *")
_LIKE_A_QUEUE_LINE = re.compile(r" {3}\S+ +[A-Z]+ +\S*/")
_WHOLE_LAST_CELL = re.compile(r"-|0\.0|[\d.]+[KMGTP]")


def _values(element: Element) -> dict[str | None, str | None]:
    return {child.get("name"): child.text for child in element}


def _is_silent(host: Host) -> bool:
    return not {"load_avg", "np_load_avg"} & host.figures.keys()


def _host(element: Element) -> Host:
    host = Host()
    for value in element.iterchildren("hostvalue"):
        host.note(value.get("name", ""), value.text)
        if value.get("name") == "arch_string":
            host.arch = word(value.text)
    host.silent = _is_silent(host)
    for value in element.iterchildren("resourcevalue"):
        host.note(value.get("name", ""), value.text, value.get("dominance", ""))
    for queue in element.iterchildren("queue"):
        values = _values(queue)
        slots, used, reserved = (whole(values.get(name)) for name in ("slots", "slots_used", "slots_resv"))
        host.instances[queue.get("name", "")] = Instance(slots, used, word(values.get("state_string")) or "", reserved)
    return host


def _add_job(placer: Placer, element: Element, host: str, clock: Clock) -> None:
    values = _values(element)
    row = Row(
        job_number(element.get("name")),
        word(values.get("taskid")),
        word(values.get("job_state")) or "r",
        name=free_text(values.get("job_name")),
        user=word(values.get("job_owner")),
        started=clock.past(moment(values.get("start_time"))),
    )
    queue, _ = place_of(values.get("qinstance_name") or values.get("queue_name"))
    placer.add(row, (queue, host), word(values.get("pe_master")))


def _with_queues(nodes: Listing) -> list[Reading]:
    if any(host.instances for host in nodes.hosts.values()):
        return [nodes, Reading("queues")]
    if nodes.hosts:
        nodes.trust -= 2
        nodes.detail = "without -q, qhost shows no slot limits, and no host as disabled or in error"
    return [nodes]


def read_xml(data: bytes, clock: Clock) -> list[Reading]:
    nodes, placer = Listing("nodes", trust=5), Placer()
    jobs = Listing("jobs", detail=ONLY_STARTED, trust=2, epochs=True)
    for element in elements(data, ("host",), "nodes"):
        if (name := element.get("name")) == "global":
            continue
        with one_record(nodes, element.sourceline):
            if not name:
                raise ValueError("a host has no name")
            nodes.hosts[name] = _host(element)
        for job in element.iter("job"):
            with one_record(jobs, job.sourceline):
                _add_job(placer, job, name or "", clock)
    jobs.rows = placer.rows(nodes.hosts)
    return _with_queues(nodes) + ([jobs] if jobs.rows or jobs.unreadable else [])


def read_table(data: bytes, clock: Clock) -> list[Reading]:
    nodes, columns, host = Listing("nodes", trust=3), list[str](), Host()
    lines = data.decode(errors="replace").splitlines()
    for position, line in enumerate(lines, 1):
        cells = line.split()
        if cells[:2] == ["HOSTNAME", "ARCH"]:
            columns = cells
        elif match := _QUEUE_LINE.fullmatch(line):
            host.instances[match[1]] = Instance(int(match[4]), int(match[3]), match[5] or "", whole(match[2]))
        elif _LIKE_A_QUEUE_LINE.match(line):
            nodes.unreadable.append(f"line {position}: the queue's slots and state cannot be read")
        elif columns and cells and line[0] not in " \t-" and cells[0] != "global":
            host = Host()
            with one_record(nodes, position):
                if len(cells) != len(columns):
                    raise ValueError(f"it has {len(cells)} columns, not {len(columns)}")
                for column, cell in zip(columns, cells, strict=True):
                    host.note(_COLUMNS.get(column, ""), cell)
                host.arch, host.silent = word(cells[1]), _is_silent(host)
                nodes.hosts[cells[0]] = host
    last = lines[-1].split()
    # A pasted table may lack its last line break, so a whole row for a host will do.
    ends_well = data.endswith(b"\n") or (len(last) == len(columns) and _WHOLE_LAST_CELL.fullmatch(last[-1]))
    if not ends_well or not (nodes.hosts or nodes.unreadable or last[:1] == ["global"]):
        raise Damaged("is cut off", "nodes")
    return _with_queues(nodes)
