"""Jobs, waiting, running and ended."""

from hpcvitals.cli.tables.table import Row, fields, table
from hpcvitals.model import Cluster, Job
from hpcvitals.model.usage import cpu_efficiency, memory_efficiency, partly_counted, rounded, waited
from hpcvitals.text import natural_key

_JOB = (
    "id name user state cpus nodes account queues tasks reason memory gpus node_count submitted started "
    "elapsed time_limit"
)
_ENDED = (
    "id user outcome name group account queues exit_code signal cpus memory memory_used gpus nodes submitted "
    "started ended elapsed time_limit cpu_time queued eligible waited holds restarts memory_used_total "
    "virtual_memory_used cpu_efficiency memory_efficiency"
)


def _in_order(jobs: tuple[Job, ...]) -> list[Job]:
    return sorted(jobs, key=lambda job: natural_key(job.id))


def _ended(job: Job, cluster: Cluster) -> Row:
    return fields(
        job,
        _ENDED,
        waited=waited(job),
        memory_used_total=None if partly_counted(job) else job.memory_used_total,
        cpu_efficiency=rounded(cpu_efficiency(job, cluster)),
        memory_efficiency=rounded(memory_efficiency(job)),
    )


JOBS = table(
    "jobs",
    lambda cluster: (fields(job, _JOB) for job in _in_order(cluster.jobs)),
    _JOB,
    "id user state queues cpus elapsed nodes reason name",
)
HISTORY = table(
    "accounting jobs",
    lambda cluster: (_ended(job, cluster) for job in _in_order(cluster.history)),
    _ENDED,
    "id user outcome exit_code cpus cpu_efficiency memory memory_used elapsed time_limit ended nodes name",
)
