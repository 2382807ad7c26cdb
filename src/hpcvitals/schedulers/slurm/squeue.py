"""The two squeue listings of a live run, whose separator no job can contain."""

from collections.abc import Iterator
from contextlib import suppress

from hpcvitals.model import Job
from hpcvitals.schedulers.clock import Clock
from hpcvitals.schedulers.interface import Damaged, Reading
from hpcvitals.schedulers.slurm.job_states import identify, meaning
from hpcvitals.schedulers.slurm.jobs import Fields, kinds_by, make_job, make_kind
from hpcvitals.schedulers.slurm.values import (
    duration,
    exit_status,
    given,
    hosts,
    integer,
    memory,
    names,
    tres,
)


def _rows(text: str, separator: str, width: int) -> Iterator[list[str]]:
    """Without the header. A row ends at a newline only once it has all its fields."""
    if not text.startswith("JOBID" + separator):
        raise Damaged("is not the listing that was asked for")
    if not text.endswith(separator + "\n") or text.count(separator) % width:
        raise Damaged("is cut off")
    fields: list[str] = []
    lines = iter(text.split(separator + "\n")[:-1])
    next(lines)
    for line in lines:
        more = line.split(separator)
        if fields:  # The newline was the start of a value.
            more[0] = "\n" + more[0]
        fields += more
        if len(fields) >= width:
            yield fields
            fields = []


def _read_kind(row: Fields, no_priority: bool, has_nodes: bool) -> Job:
    return make_kind(
        meaning(row["State"], row["Reason"], no_priority, has_nodes),
        queues=names(row["Partition"]),
        time_limit=duration(row["TimeLimit"]),
        restarts=integer(row.get("RestartCnt")),
        interactive=row.get("BatchFlag") == "0",
        node_count=integer(row["NumNodes"]),
        cpus=integer(row["NumCPUs"]),
        tres=tres(row["tres-alloc"]),
        cpus_per_node=integer(row["MinCpus"]),
        memory_per_node=memory(row["MinMemory"]),  # Per CPU or per node: a lower bound either way.
        gres_per_node=row["tres-per-node"],
        gres_per_job=row["tres-per-job"],
        licences=row["Licenses"],
        features=given(row["Feature"]),
        reservation=given(row["Reservation"]),
        required_nodes=hosts(row["ReqNodes"]),
        planned_nodes=hosts(row["SchedNodes"]),
        exit_status=exit_status(row["exit_code"]),
    )


_kind = kinds_by(
    "State Reason Partition TimeLimit RestartCnt BatchFlag NumNodes NumCPUs tres-alloc MinCpus MinMemory "
    "tres-per-node tres-per-job Licenses Feature Reservation ReqNodes SchedNodes exit_code",
    _read_kind,
)


def _job(row: Fields, clock: Clock) -> Job:
    nodes = row["NodeList"]
    array, het = given(row["ArrayTaskID"]), given(row["HetJobID"])
    return make_job(
        _kind(row, row["PriorityLong"] == "0", bool(nodes)),
        clock,
        identify(row["JobID"], row["ArrayJobID"], array, het, row["HetJobOffset"]),
        name=row["Name"],
        user=row["UserName"],
        group=row["GroupName"],
        account=given(row["Account"]),
        nodes=nodes,
        submitted=given(row["SubmitTime"]),
        eligible=given(row["EligibleTime"]),
        started=given(row["StartTime"]),
        ended=given(row["EndTime"]),
        elapsed=duration(row["TimeUsed"]),
    )


def read_jobs(text: str, spec: str, clock: Clock) -> Reading:
    """`spec` is the value of --Format that the snapshot recorded."""
    columns = [item.partition(":")[0] for item in spec.split(",")]
    reading = Reading("jobs", trust=4)
    for number, row in enumerate(_rows(text, spec.rpartition(":")[2] or ":", len(columns)), 1):
        try:
            reading.jobs.append(_job(dict(zip(columns, row, strict=True)), clock))
        except (ValueError, OverflowError, KeyError) as error:
            reading.unreadable.append(f"row {number}: {error}")
    return reading


def read_exclusions(text: str, spec: str) -> Reading:
    rows = _rows(text, spec.rpartition("%x")[2] or "%x", 2)
    return Reading("exclusions", facts={f"excludes {row[0]}": row[1] for row in rows if given(row[1])})


def rows_about(text: str, separator: str, job_id: str) -> list[str]:
    """The header of either listing, and this job's row."""
    header = text.partition("\n")[0]
    found = [header]
    for row in _rows(text, separator, header.count(separator)):
        with suppress(ValueError):
            shown = identify(row[0], row[1], given(row[2]), given(row[3]), row[4]).id if len(row) > 4 else row[0]
            found += [separator.join([*row, ""])] if shown == job_id else []
    return found
