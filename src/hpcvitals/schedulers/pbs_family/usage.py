"""What a job used, and what its request says of how to judge that."""

import re
from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from hpcvitals.schedulers.pbs_family import values

_PREEMPTIBLE = re.compile(r"pre-?empt(?!or)|scaveng", re.IGNORECASE)
_EXCLUSIVE = re.compile(r"(?:^|[:#])excl(?:host)?(?::|$)|singlejob|singletask", re.IGNORECASE)
_FIRST_SAMPLE = timedelta(minutes=5)  # By default, pbs_mom polls at least every two minutes.
_CLOCK_SLACK = 1.05


def counted_on_first_host(
    cpu_time: timedelta | None, elapsed: timedelta | None, cpus: int | None, hosts: Mapping[str, int]
) -> bool:
    """What ssh starts on other hosts is not counted. Only more time than the first could give rules that out."""
    if len(hosts) < 2:
        return False
    first = next(iter(hosts.values())) or (cpus or 0) / len(hosts)  # PBS may write `n1/0*0`.
    return not (cpu_time and elapsed and first and cpu_time / elapsed > first * _CLOCK_SLACK)


def used(
    said: Mapping[str, str], elapsed: timedelta | None, cpus: int | None, hosts: Mapping[str, int]
) -> dict[str, Any]:
    """A job's fields from `resources_used`, where `mem` is the peak of the sum of the processes that were seen."""
    cpu_time = values.duration(said.get("resources_used.cput"))
    memory = values.size(said.get("resources_used.mem"))
    if memory == 0 and not cpu_time and elapsed and elapsed > _FIRST_SAMPLE:  # Nothing was ever measured.
        return {}
    partial = counted_on_first_host(cpu_time, elapsed, cpus, hosts)
    return {
        "cpu_time": cpu_time,
        "cpu_time_partial": partial,
        "memory_used": memory,
        "memory_used_total": (memory * len(hosts) if partial else memory) if memory else None,
        "virtual_memory_used": values.size(said.get("resources_used.vmem")),
    }


@lru_cache(maxsize=4096)
def _any_match(pattern: re.Pattern[str], *texts: str | None) -> bool:
    return any(pattern.search(text) for text in texts if text)


def whole_nodes(said: Mapping[str, str]) -> bool:
    get = said.get
    asked = get("Resource_List.place"), get("Resource_List.nodes"), get("Resource_List.naccesspolicy"), get("x")
    return _any_match(_EXCLUSIVE, *asked) or bool(values.flag(get("node_exclusive")))


def preemptible(said: Mapping[str, str]) -> bool:
    """The policy is in files that only the scheduler reads. PBS sets `ptime` on a job that it has pre-empted."""
    get = said.get
    names = get("queue"), get("Resource_List.qos"), get("Resource_List.flags"), get("x")
    return "ptime" in said or _any_match(_PREEMPTIBLE, *names)


def interactive(said: Mapping[str, str]) -> bool:
    """Some forms give the port that qsub listens on."""
    return said.get("interactive", "0").lower() not in ("0", "false", "")
