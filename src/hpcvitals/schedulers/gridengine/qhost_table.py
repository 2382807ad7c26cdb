"""qhost's table, with any of -j, -q and -F."""

import re

from msgspec.structs import replace

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine import tables
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.qhost import ONLY_STARTED, with_queues
from hpcvitals.schedulers.gridengine.qstat_table import WHOLE_LISTING
from hpcvitals.schedulers.gridengine.records import Host, Listing, Row
from hpcvitals.schedulers.gridengine.values import word
from hpcvitals.schedulers.interface import Damaged, Reading

HEADER = re.compile(rb"^[ \t]*HOSTNAME[ \t]+ARCH[ \t]+NCPU[ \t]", re.MULTILINE)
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
_QUEUE = re.compile(rf"(?P<queue>\S+)\s+[A-Z]+\s+{tables.SLOTS}(?:\s+(?P<state>[A-Za-z]+))?")
_LIKE_A_QUEUE = re.compile(r"\S+\s+[A-Z]+\s+\S*/")
_SLOT = re.compile(r"(?:(?P<queue>\S+)\s+)?(?P<role>MASTER|SLAVE)(?:\s+(?P<task>\d+))?")
_WHOLE_LAST_CELL = re.compile(r"-|0\.0|[\d.]+[KMGTP]")


class _Table:
    def __init__(self, clock: Clock) -> None:
        self.nodes = Listing("nodes", trust=3)
        self.jobs = Listing(
            "jobs", detail=f"{ONLY_STARTED}; `{WHOLE_LISTING}` gives the whole; {tables.CUT_NAMES}", trust=0
        )
        self.placer, self._clock = Placer(), clock
        self._columns: list[str] = []
        self._name, self._host, self._queue = "", Host(), ""
        self._job: Row | None = None

    def _add_slot(self, text: str) -> None:
        if not (self._job and (slot := _SLOT.fullmatch(text.strip()))):
            raise ValueError("the job's slot cannot be read")
        # Without -q, the queue instance is cut to 10 characters.
        queue, whole, _ = (slot["queue"] or f"{self._queue}@").partition("@")
        self._job.tasks = slot["task"] or self._job.tasks
        self.placer.add(replace(self._job, places={}), (queue if whole else "", self._name), slot["role"])

    def _add_host(self, cells: list[str]) -> None:
        self._name, self._host, self._queue, self._job = "", Host(), "", None
        if len(cells) != len(self._columns):
            raise ValueError(f"it has {len(cells)} columns, not {len(self._columns)}")
        for column, cell in zip(self._columns, cells, strict=True):
            self._host.note(_COLUMNS.get(column, ""), cell)
        self._name, self._host.arch, self._host.silent = cells[0], word(cells[1]), not self._host.has_load
        self.nodes.hosts[self._name] = self._host

    def add(self, position: int, line: str) -> None:
        cells, reading = line.split(), self.nodes
        try:
            if cells[-1] in ("MASTER", "SLAVE") or line[0].isdigit() or len(cells) < 4:
                if job := tables.JOB.fullmatch(line):
                    reading, self._job = self.jobs, None
                    self._job = tables.row_of(job, self._clock)
                    return self._add_slot(job["rest"])
                if _SLOT.fullmatch(line) or (tables.LIKE_A_JOB.match(line) and len(cells) != len(self._columns)):
                    reading = self.jobs
                    return self._add_slot(line)
            if cells[:2] == ["HOSTNAME", "ARCH"]:
                self._columns = cells
            elif queue := _QUEUE.fullmatch(line):
                self._queue = queue["queue"]
                while self._queue in self._host.instances:  # Two long names can be cut alike.
                    self._queue += "+"
                self._host.instances[self._queue] = tables.instance_of(queue)
            elif _LIKE_A_QUEUE.match(line):
                raise ValueError("the queue's slots and state cannot be read")
            elif not (cells[0] in ("global", "job-ID") or line[0] == "-" or tables.note_resource(self._host, line)):
                self._add_host(cells)
        except ValueError as error:
            reading.unreadable.append(f"line {position}: {error}")
        return None

    def ends_well(self, line: str) -> bool:
        """For a last line with no line break. A pasted table may lack only that."""
        cells = line.split()
        if queue := _QUEUE.fullmatch(line):
            before = [list(host.instances) for host in self.nodes.hosts.values()][-2:-1]
            own = list(self._host.instances)
            lacks_queues = any(len(queues) > len(own) and queues[: len(own)] == own for queues in before)
            return not lacks_queues and (not self._host.silent or "u" in (queue["state"] or ""))
        if len(cells) == len(self._columns) and _WHOLE_LAST_CELL.fullmatch(cells[-1]):
            return True
        return bool({"MASTER", "SLAVE"}.intersection(cells[-2:]) or tables.note_resource(Host(), line))


def read_table(data: bytes, clock: Clock) -> list[Reading]:
    table, lines = _Table(clock), tables.lines_from(data, HEADER)
    for position, line in lines:
        table.add(position, line)
    nodes, jobs, last = table.nodes, table.jobs, lines[-1][1]
    if tables.is_unterminated(data) and not table.ends_well(last):
        raise Damaged("is cut off", "nodes")
    if not (nodes.hosts or nodes.unreadable or last.startswith("global")):
        raise Damaged("is cut off", "nodes")
    readings = with_queues(nodes)
    nodes.detail = f"{tables.WHOLE_HOSTS}; {nodes.detail or 'this table has no limit on all the queues of a host'}"
    jobs.rows = table.placer.rows(nodes.hosts)
    return readings + ([jobs] if jobs.rows or jobs.unreadable else [])
