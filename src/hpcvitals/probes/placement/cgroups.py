"""Where each scheduler keeps its jobs in the cgroup tree. A new layout is one more entry here."""

import re
from functools import lru_cache
from typing import NamedTuple


class Layout(NamedTuple):
    globs: tuple[str, ...]  # For `find -path`, which does not look below a match.
    pattern: str  # Has the group `job`, and may have `node`.
    opaque: bool = False
    reused: bool = False


_SCOPE = r"(?:(?P<node>[^/]+)_)?slurmstepd\.scope"
_PBS_ID = r"(?P<job>\d+(?:\[\d+\])?)(?:\.[^/]*)?"

LAYOUTS = (
    # Slurm on cgroup v1, on v2, and on v2 from 26.05.
    Layout(("*/slurm*/uid_*/job_*",), r"slurm(?:_(?P<node>[^/]+))?/uid_\d+/job_(?P<job>\d+)"),
    Layout(("*slurmstepd.scope/*",), _SCOPE + r"/job_(?P<job>\d+)"),
    Layout((), _SCOPE + r"/(?P<job>s[0-9A-Z]{13})", opaque=True),
    # PBS's cgroups hook. On v2 a number may follow the dot, in place of the server.
    Layout((), r"pbs_jobs\.service/jobs/(?P<job>\d+\.\d+)"),
    Layout(("*/pbs*.service/job*/*",), r"pbs\w*\.service/job(?:id|s)/" + _PBS_ID),
    Layout(("*/torque/*",), "torque/" + _PBS_ID),
    # Grid Engine's JOB.TASK.
    Layout(("*/sge/*",), r"sge/(?P<job>\d+\.\d+)"),
    # HTCondor names the execute directory and the slot.
    Layout(("*/htcondor/*",), r"htcondor/condor_[^/]*?(?P<job>slot\d+(?:_\d+)?)(?:[@.][^/]*)?", True, True),
)
_PATTERNS = [(layout, re.compile(f"/{layout.pattern}(?=/|$)")) for layout in LAYOUTS]

# Services that start other people's processes, which stay in the service's cgroup.
_SERVICE = re.compile(
    r"/system\.slice/(?:[^/]+\.slice/)*(?![^/]*(?:ssh|cron|atd|slurm|pbs|sge|execd|condor))[^/]+\.service"
)
_USER_MANAGER = re.compile(r"/user@\d+\.service/(?:init\.scope|session\.slice)")


class Found(NamedTuple):
    job: str
    node: str | None  # Slurm names the node where it is built to run several on one machine.
    layout: Layout


@lru_cache(maxsize=4096)
def job_of(path: str) -> Found | None:
    """The job whose cgroup is, or holds, `path`."""
    if "/user.slice/" in path:  # Users name the cgroups there themselves.
        return None
    matches = [(match, layout) for layout, pattern in _PATTERNS if (match := pattern.search(path))]
    if not matches:
        return None
    match, layout = min(matches, key=lambda item: item[0].start())  # A job may run a scheduler of its own.
    return Found(match["job"], match.groupdict().get("node"), layout)


def is_service(path: str) -> bool:
    return bool(_SERVICE.match(path) or _USER_MANAGER.search(path))
