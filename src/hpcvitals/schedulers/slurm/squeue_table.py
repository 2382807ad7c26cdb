"""`squeue`, plain or with -l or --start."""

import re
from functools import cache

from msgspec.structs import replace

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Draft, Reading
from hpcvitals.schedulers.slurm import values
from hpcvitals.schedulers.slurm.columns import FREE_TEXT, WORD, Columns, aligned_rows, find_columns, may_be_cut
from hpcvitals.schedulers.slurm.job_states import meaning, shown_identity
from hpcvitals.schedulers.slurm.jobs import Fields, kinds_by, make_job, make_kind
from hpcvitals.schedulers.slurm.tables import CUT
from hpcvitals.schedulers.slurm.values import duration, given, integer

_SPAN = r"[\d:-]+|UNLIMITED|INVALID|NOT_SET"
_PLACE = "NODELIST(REASON)"
_SHAPES = {
    **dict.fromkeys(("PARTITION", "USER", "ACCOUNT", "QOS", "SCHEDNODES", "PRIORITY", "MIN_MEMORY"), WORD),
    **dict.fromkeys(("TIME", "TIME_LIMI", "TIME_LIMIT", "TIME_LEFT"), _SPAN),
    **dict.fromkeys(("START_TIME", "SUBMIT_TIME", "END_TIME"), r"N/A|NONE|\d[\dT:-]+"),
    **dict.fromkeys(("NODES", "CPUS"), r"[\d.]+[KM]?"),
    "JOBID": r"\d+(?:_\d+|_\[\S*|\+\d+)?",
    "NAME": FREE_TEXT,
    "ST": r"[A-Z]{1,3}",
    "STATE": r"[A-Z_]{5,}",
    _PLACE: r"\([^\n]*\)|(?:[^\s(\[]|\[[^\s\]]*\])*+",
}
_CODES = dict(
    re.findall(
        r"(\w+)=(\w+)",
        "BF=BOOT_FAIL CA=CANCELLED CD=COMPLETED CF=CONFIGURING CG=COMPLETING DL=DEADLINE F=FAILED NF=NODE_FAIL "
        "OOM=OUT_OF_MEMORY PD=PENDING PR=PREEMPTED R=RUNNING RD=RESV_DEL_HOLD RF=REQUEUE_FED RH=REQUEUE_HOLD "
        "RQ=REQUEUED RS=RESIZING RV=REVOKED SE=SPECIAL_EXIT SI=SIGNALING SO=STAGE_OUT ST=STOPPED S=SUSPENDED "
        "TO=TIMEOUT",
    )
)
_USER_WIDTH, _PARTITION_WIDTH = 8, 9
_DETAIL = "squeue's table cuts names short and lacks what jobs ask for; `scontrol show job` gives the whole"


def find_squeue(head: str) -> Columns | None:
    return find_columns(head, _SHAPES, {"JOBID"}, {"ST", "STATE"}, {_PLACE})


def _state(row: Fields) -> str:
    """-l cuts a state at eight letters."""
    word = row.get("STATE", row.get("ST", "")).upper()
    return _CODES.get(word) or next((state for state in _CODES.values() if state.startswith(word)), word)


def _read_kind(row: Fields, has_nodes: bool) -> Job:
    kind = make_kind(
        meaning(_state(row), row.get("REASON"), False, has_nodes),
        queues=values.names(row.get("PARTITION")),
        time_limit=duration(row.get("TIME_LIMI") or row.get("TIME_LIMIT")),
        node_count=integer(row.get("NODES")),
        cpus=integer(row.get("CPUS")),
        tres=values.tres(None),
        exit_status=(None, None),
    )
    return replace(kind, gpus=None)


_kind = kinds_by("ST STATE REASON PARTITION TIME_LIMI TIME_LIMIT NODES CPUS", _read_kind)


def _job(row: dict[str, str], clock: Clock) -> Job:
    nodes: str | None = row[_PLACE]
    if row[_PLACE].startswith("("):
        nodes, row["REASON"] = None, row[_PLACE][1:-1]
    job = make_job(
        _kind(row, bool(nodes)),
        clock,
        shown_identity(row["JOBID"]),
        name=row.get("NAME"),
        user=row.get("USER"),
        group=None,
        account=given(row.get("ACCOUNT")),
        nodes=nodes,
        submitted=given(row.get("SUBMIT_TIME")),
        eligible=None,
        started=given(row.get("START_TIME")),
        ended=None,
        elapsed=duration(row.get("TIME")),
    )
    if job.state in ("running", "suspended") and len(job.nodes) < min(job.node_count or 1, 1000):
        raise ValueError("its node list is cut short")
    return job


def read_squeue(text: str, columns: Columns, clock: Clock) -> Reading:
    reading = Reading("jobs", detail=_DETAIL, trust=0)
    rows = list(aligned_rows(text, columns, reading, clock))
    cut = {"USER": may_be_cut(rows, "USER", _USER_WIDTH), "PARTITION": may_be_cut(rows, "PARTITION", _PARTITION_WIDTH)}
    for line, row in rows:
        row |= {column: row[column] + CUT for column, found in cut.items() if row.get(column) in found}
        try:
            reading.jobs.append(_job(row, clock))
        except (ValueError, OverflowError) as error:
            reading.unreadable.append(f"line {line}: {error}")
    return reading


def complete_jobs(draft: Draft) -> None:
    """Mends what tables cut, from the other output."""
    if not any(reading.jobs and reading.trust <= 0 for reading in draft.readings):
        return

    @cache
    def whole(name: str) -> str:
        fitting = [queue.name for queue in draft.queues if name.endswith(CUT) and queue.name.startswith(name[:-1])]
        return fitting[0] if len(fitting) == 1 else name

    # Under a cut id, or listed task by task, an array's waiting tasks would count twice.
    waiting = [job for r in draft.readings if r.source == "jobs" and r.trust > 0 for job in r.jobs if not job.nodes]
    ids, arrays = {job.id for job in waiting}, {job.array_id for job in waiting if job.array_id}
    draft.jobs = [
        replace(job, queues=tuple(map(whole, job.queues)))
        for job in draft.jobs
        if job.state not in ("pending", "held") or job.array_id not in arrays or job.id in ids
    ]
