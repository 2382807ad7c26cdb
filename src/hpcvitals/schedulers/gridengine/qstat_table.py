"""qstat's table, plain and with -f."""

import re

from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.gridengine import tables
from hpcvitals.schedulers.gridengine.placement import Placer
from hpcvitals.schedulers.gridengine.qstat import with_nodes
from hpcvitals.schedulers.gridengine.records import Host, Instance, Listing, Place
from hpcvitals.schedulers.gridengine.values import duration, task_count, word
from hpcvitals.schedulers.interface import Damaged, Reading

WHOLE_LISTING = "qstat -xml -f -r -u '*' -explain aAcE"
_PLAIN = rb"job-ID prior name user state submit/start at queue (?:jclass )?slots\b"
_FULL = rb"queuename qtype (?:resv/)?used/tot\. (?:load_avg|np_load\w*) arch\b"
HEADER = re.compile(rb"^[ \t]*(?:%s|%s)" % (_PLAIN.replace(b" ", rb"[ \t]+"), _FULL.replace(b" ", rb"[ \t]+")), re.M)
_INSTANCE = re.compile(
    rf"(?P<name>\S+)\s+[A-Z]+\s+{tables.SLOTS}\s+(?P<load>\S+)\s+(?P<arch>\S+)(?:\s+(?P<state>[A-Za-z]+))?"
)
_LIKE_AN_INSTANCE = re.compile(r"[^\s:=]+@\S*(?:\s+[A-Z]+(?:\s|$)|$)|\S+\s+[A-Za-z]+\s+\d+/\d+/|\S+\s+[A-Z]+\s+\d+/")
# After the time: the queue instance and the job's class, where they have columns, then slots and tasks.
_REST = re.compile(
    r"(?:\s+(?P<where>[^\d\s]\S*|\S+@\S*))?(?:\s+[^\d\s]\S*)?\s+(?P<slots>\d{1,9})(?:\s+(?P<tasks>\d\S*))?"
)
_STATES = re.compile("[aAcCdDEoPsSu]+")
_REASON = re.compile(r"(?:alarm|error:|queue) ")
_WIDTH = 30  # Of the column for a queue instance.
_PARTIAL = f"`{WHOLE_LISTING}` gives the whole; {tables.CUT_NAMES}, and without -u '*' has only the caller's jobs"


def _place(name: str) -> Place:
    """With no queue or no host, where the column may have cut them."""
    queue, at, host = name.partition("@")
    if len(name) == _WIDTH:
        short, dot, _ = host.partition(".")
        host = short if dot else ""
    return queue if at else "", host


class _Table:
    def __init__(self, header: str, clock: Clock) -> None:
        self.nodes = Listing("nodes", trust=2, detail=f"{tables.WHOLE_HOSTS}; this table has sizes only with -F")
        self.jobs = Listing("jobs", trust=1, detail=_PARTIAL)
        self.placer, self._clock = Placer(), clock
        self._full, self._load = header.startswith("queuename"), "np_load_avg" if "np_load" in header else "load_avg"
        self._place: Place = ("", "")
        self._instance_line = -1
        self._host, self._instance = Host(), Instance(None, None, "")

    def _add_job(self, line: str) -> None:
        if not ((job := tables.JOB.fullmatch(line)) and (rest := _REST.fullmatch(job["rest"]))):
            raise ValueError("the job's columns cannot be read")
        row = tables.row_of(job, self._clock)
        row.slots, row.tasks, row.master_only = int(rest["slots"]), rest["tasks"], not self._full
        if row.tasks:
            task_count(row.tasks)
        if "z" not in row.state:
            self.placer.add(row, None if row.waiting else self._place if self._full else _place(rest["where"] or ""))

    def _add_instance(self, line: str) -> None:
        self._place, self._host, self._instance = ("", ""), Host(), Instance(None, None, "")
        if not (found := _INSTANCE.fullmatch(line)):
            raise ValueError("the queue's slots and state cannot be read")
        queue, name = self._place = _place(found["name"])
        if not name:
            raise ValueError(f"the host's name is cut short in {found['name']}; save `{WHOLE_LISTING}` instead")
        self._host = self.nodes.hosts.setdefault(name, Host(arch=word(found["arch"])))
        self._instance = self._host.instances[queue] = tables.instance_of(found)
        self._host.note(self._load, found["load"])

    def add(self, position: int, line: str) -> None:
        reading = self.nodes
        try:
            if tables.LIKE_A_JOB.match(line):
                reading = self.jobs
                self._add_job(line)
            elif not self._full:
                return
            elif resource := tables.note_resource(self._host, line):
                if resource[0] == "h_rt":
                    self._instance.max_time = duration(resource[1])
            elif _LIKE_AN_INSTANCE.match(line) and " " in line:
                self._instance_line = position
                self._add_instance(line)
            elif position == self._instance_line + 1 and _STATES.fullmatch(line):  # A mail wrapped its last column.
                self._instance.state += line
            elif _REASON.match(line):
                self._instance.messages += (" ".join(line.split()),)
        except ValueError as error:
            reading.unreadable.append(f"line {position}: {error}")

    def ends_well(self, line: str) -> bool:
        """For a last line with no line break. A pasted table may lack only that."""
        if instance := _INSTANCE.fullmatch(line):
            arch, others = instance["arch"], {host.arch or "-NA-" for host in self.nodes.hosts.values()}
            shortened = any(other != arch and other.startswith(arch) for other in others)
            return not shortened and (word(instance["load"]) is not None or "u" in (instance["state"] or ""))
        if job := tables.JOB.fullmatch(line):
            return bool(_REST.fullmatch(job["rest"]))
        return bool(_REASON.match(line) or tables.note_resource(Host(), line) or re.match(r"[A-Z][\w ()]+:", line))


def read_table(data: bytes, clock: Clock) -> list[Reading]:
    (_, header), *lines = tables.lines_from(data, HEADER)
    table = _Table(header, clock)
    for position, line in lines:
        table.add(position, line)
    # It prints a header or a rule only above a row.
    if not lines or not lines[-1][1].strip("-#") or lines[-1][1].startswith("- PENDING"):
        raise Damaged("is cut off", "jobs")
    if tables.is_unterminated(data) and not table.ends_well(lines[-1][1]):
        raise Damaged("is cut off", "jobs")
    jobs = table.jobs
    jobs.rows = table.placer.rows(table.nodes.hosts)
    jobs.one_users = len({row.user for row in jobs.rows}) < 2
    return with_nodes(jobs, table.nodes)
