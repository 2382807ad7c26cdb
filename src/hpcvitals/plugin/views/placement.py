"""The cores of each node that has a placement finding, as far as a report has room."""

from collections import Counter

from hpcvitals.model import Cluster
from hpcvitals.plugin.views.cores import job_view, node_view
from hpcvitals.probes.placement.occupancy import occupancies, probes_of
from hpcvitals.results import Finding
from hpcvitals.results.placement import PlacementView

_CHECKS = ("cores_shared", "job_cores_crowded", "stray_processes", "stale_cgroups")
_MOST_VIEWS = 40
_MOST_CPUS = 4096  # Over all views. One of each check is drawn even so.
_MOST_ROWS = 8
_MOST_THREADS = 3  # Named for each CPU.


def _view(cluster: Cluster, finding: Finding) -> PlacementView | None:
    seen = occupancies(cluster)
    if finding.kind != "job":
        return node_view(seen[finding.subject], _MOST_ROWS) if finding.subject in seen else None
    job = next((job for job in cluster.jobs if job.id == finding.subject), None)
    insides = [seen[probe.name] for probe in probes_of(job, cluster) if probe.name in seen] if job else []
    found = [(i, t, t.crowding) for i in insides if (t := i.by_job.get(finding.subject)) and t.crowding]
    if not found:
        return None
    inside, tenant, _ = max(found, key=lambda item: item[2].threads - item[2].cores)
    return job_view(inside, tenant, _MOST_ROWS)


def placement_views(cluster: Cluster, findings: list[Finding]) -> list[PlacementView]:
    # The first finding of every cause comes before the second of any.
    turns: Counter[tuple[str, str | None]] = Counter()
    queue = []
    for finding in findings:
        if finding.check in _CHECKS and finding.status != "unknown":
            turns[finding.check, finding.cause] += 1
            queue.append((bool(finding.severity), turns[finding.check, finding.cause], finding))
    views: list[PlacementView] = []
    room, drawn = _MOST_CPUS, set()
    for *_, finding in sorted(queue, key=lambda item: item[:2]):
        if (room > 0 and len(views) < _MOST_VIEWS) or finding.check not in drawn:
            drawn.add(finding.check)
            if view := _view(cluster, finding):
                view.check, view.subject = finding.check, finding.subject
                cpus = [cpu for node in view.numa for core in node.cores for cpu in core]
                for cpu in cpus:
                    cpu.threads = cpu.threads[:_MOST_THREADS]
                room -= len(cpus)
                views.append(view)
    return views
