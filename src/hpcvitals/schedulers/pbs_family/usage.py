"""What a job used, and what its request says of how to judge that."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from msgspec import Struct

from hpcvitals.schedulers.pbs_family import values
from hpcvitals.schedulers.pbs_family.alike import once_for_each

_PREEMPTIBLE = re.compile(r"pre-?empt(?!or)|scaveng", re.IGNORECASE)
_EXCLUSIVE = re.compile(r"(?:^|[:#])excl(?:host)?(?::|$)|singlejob|singletask", re.IGNORECASE)
_POLICY_KEYS = ("queue", "Resource_List.qos", "Resource_List.flags", "x")
_PLACING_KEYS = ("x", "Resource_List.place", "Resource_List.nodes", "Resource_List.naccesspolicy")
MANNER_KEYS = ("interactive", "ptime", "node_exclusive", *_POLICY_KEYS, *_PLACING_KEYS)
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


class Used(Struct, frozen=True, gc=False):
    cpu_time: timedelta | None = None
    cpu_time_partial: bool = False
    memory: int | None = None
    memory_total: int | None = None
    virtual_memory: int | None = None


def used(said: Mapping[str, str], elapsed: timedelta | None, cpus: int | None, hosts: Mapping[str, int]) -> Used:
    """From `resources_used`, where `mem` is the peak of the sum of the processes that were seen."""
    cpu_time = values.duration(said.get("resources_used.cput"))
    memory = values.size(said.get("resources_used.mem"))
    if memory == 0 and not cpu_time and elapsed and elapsed > _FIRST_SAMPLE:  # Nothing was ever measured.
        return Used()
    partial = len(hosts) > 1 and counted_on_first_host(cpu_time, elapsed, cpus, hosts)
    total = (memory * len(hosts) if partial else memory) if memory else None
    return Used(cpu_time, partial, memory, total, values.size(said.get("resources_used.vmem")))


class Manner(NamedTuple):
    interactive: bool
    preemptible: bool
    whole_nodes: bool


@once_for_each(*MANNER_KEYS)
def manner(given: Mapping[str, str]) -> Manner:
    said = {key: given.get(key, "") for key in MANNER_KEYS}
    return Manner(
        # Some forms give the port that qsub listens on.
        interactive=said["interactive"].lower() not in ("", "0", "false"),
        # The policy is in files that only the scheduler reads, so names must tell, or PBS's time of a pre-emption.
        preemptible=bool(said["ptime"] or any(_PREEMPTIBLE.search(said[key]) for key in _POLICY_KEYS)),
        whole_nodes=bool(
            values.flag(said["node_exclusive"]) or any(_EXCLUSIVE.search(said[key]) for key in _PLACING_KEYS)
        ),
    )
