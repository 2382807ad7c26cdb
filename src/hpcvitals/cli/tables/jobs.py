"""Jobs, waiting, running and ended."""

from hpcvitals.cli.tables.table import fields, table
from hpcvitals.model import Job
from hpcvitals.text import natural_key

_JOB = (
    "id name user state cpus nodes account queues tasks reason memory gpus node_count submitted started "
    "elapsed time_limit"
)
_ENDED = (
    "id user outcome name group account queues exit_code signal cpus memory memory_used gpus nodes submitted "
    "started ended elapsed time_limit cpu_time"
)


def _in_order(jobs: tuple[Job, ...]) -> list[Job]:
    return sorted(jobs, key=lambda job: natural_key(job.id))


JOBS = table(
    "jobs",
    lambda cluster: (fields(job, _JOB) for job in _in_order(cluster.jobs)),
    _JOB,
    "id user state queues cpus elapsed nodes reason name",
)
HISTORY = table(
    "accounting jobs",
    lambda cluster: (fields(job, _ENDED) for job in _in_order(cluster.history)),
    _ENDED,
    "id user outcome exit_code cpus elapsed ended nodes name",
)
