"""Plain `qstat` and `qstat -a`, which end a value that they cut with `*`."""

import re

from hpcvitals.model import Job
from hpcvitals.schedulers.interface import Damaged
from hpcvitals.schedulers.pbs.job_states import STATES
from hpcvitals.schedulers.pbs.jobs import fold_arrays
from hpcvitals.schedulers.pbs.reading import PbsReading
from hpcvitals.schedulers.pbs_family import values

# Torque has the same headings, over columns of other widths.
SIGN = re.compile(
    rb"^-{15,}  -{15,} -{15,}  -{8} - -{5,}\s*$|^(?:-+ ){5}-{3,4} -{3,5} -{6} -{5} - -{5}\s*$"
    rb"|^\d+(?:\[\d*\])?\.\S*\* +\S+ +\S+ +\S+ +[A-Z] +\S+\s*$",
    re.MULTILINE,
)


def _whole(cell: str) -> str | None:
    return None if cell.endswith("*") or cell == "--" else cell


def _job(cells: list[str]) -> Job:
    cpus = memory = None
    hosts: dict[str, int] = {}
    if len(cells) == 6:
        identifier, name, user, _, letter, queue = cells
    elif len(cells) in (11, 12):
        identifier, user, queue, name, _, _, tasks, asked, _, letter = cells[:10]
        cpus, memory = values.number(_whole(tasks)), values.size(_whole(asked))
        hosts = values.exec_host(cells[11]) if cells[11:] not in ([], ["--"]) else {}
    else:
        raise ValueError("not a row of the table")
    if letter not in STATES:
        raise ValueError(f"{letter} is not a job state")
    if identifier.endswith("*") and "." not in identifier:
        raise ValueError(f"the id {identifier} is cut")
    job = values.job_id(identifier)
    return Job(
        id=job,
        state=STATES[letter],
        name=_whole(name),
        user=_whole(user),
        queues=(queue,) if _whole(queue) else (),
        tasks=None if job.endswith("[]") else 1,
        array_id=values.array_id(job),
        flags=(letter,),
        cpus=cpus,
        memory=memory,
        nodes=tuple(hosts),
        outcome="unknown" if STATES[letter] == "ended" else None,
    )


def read_table(text: str) -> PbsReading:
    # Rows with no heading were picked out by hand.
    if "-----" in text and not text.rstrip(" ").endswith("\n"):
        raise Damaged("is cut off", "jobs")
    reading = PbsReading("jobs", detail="qstat's table has no times or reasons; save `qstat -f -t` instead", trust=0)
    jobs = []
    for at, line in enumerate(text.split("\n"), 1):
        if re.match(r"\d\S* ", line) and not line.rstrip().endswith(":"):
            try:
                jobs.append(_job(line.split()))
            except ValueError as error:
                reading.unreadable.append(f"line {at}: {error}")
    reading.jobs = fold_arrays(jobs)
    return reading
