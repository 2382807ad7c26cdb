"""The rows of `hpcvitals show pressure`."""

from collections.abc import Iterator
from typing import Any

from hpcvitals.cli.tables.table import table
from hpcvitals.model import Cluster
from hpcvitals.model.pressure import Supply, demands

# The columns of the OSPool's job-pressure script, which the CSV replaces.
CSV_HEADER = {
    "universe": "Universe",
    "cpus": "Request CPUs",
    "memory_gib": "Request Memory",
    "disk_gib": "Request Disk",
    "gpus": "Request GPUs",
    "access_points": "APs",
    "projects": "Projects",
    "owners": "Owners",
    "idle": "# Idle",
    "active": "# Active",
    "held": "# Held",
    "done": "# Done",
    "errors": "Errs",
}


def _short(schedd: str) -> str:
    return schedd.partition(".")[0]


def pressure_rows(cluster: Cluster) -> Iterator[dict[str, Any]]:
    supply = Supply(cluster)
    for demand in demands(cluster):
        shape, jobs = demand.shape, demand.jobs
        yield {
            "universe": shape.universe,
            "cpus": shape.cpus,
            "memory_gib": shape.memory,
            "disk_gib": shape.disk,
            "gpus": shape.gpus,
            "access_points": tuple(sorted({_short(job.submit_host or cluster.name) for job in jobs})),
            "projects": tuple(sorted({job.account or "<none>" for job in jobs})),
            "owners": tuple(sorted({job.user for job in jobs if job.user})),
            **{column: demand.counts[column] for column in ("idle", "active", "held", "done", "errors")},
            "could_start": supply.could_start(demand),
            "fits_no_node": supply.fits_no_node(demand),
        }


def as_csv_cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return ", ".join(value)
    return f"{value:.2f}" if isinstance(value, float) else value


PRESSURE = table(
    "jobs",
    pressure_rows,
    " ".join(CSV_HEADER),
    "cpus memory_gib disk_gib gpus idle active held could_start fits_no_node owners",
)
