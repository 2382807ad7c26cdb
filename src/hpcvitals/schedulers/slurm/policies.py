"""What a partition decides for its jobs: their default time limit, whole nodes and preemption."""

import math
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from hpcvitals.model import Job, Queue
from hpcvitals.schedulers.interface import Draft, Reading


class Policy(NamedTuple):
    default_time: timedelta | None = None  # DefaultTime, or MaxTime where there is none.
    whole_nodes: bool = False
    preempt_mode: str | None = None  # None: the cluster's.
    tier: int = 1


@dataclass
class Partitions(Reading):
    policies: dict[str, Policy] = field(default_factory=dict)

    def add(self, queue: Queue, policy: Policy) -> None:
        self.queues.append(queue)
        self.policies[queue.name] = policy


def _preemptible(policies: dict[str, Policy], facts: dict[str, str]) -> set[str]:
    by_tier = "partition_prio" in facts.get("PreemptType", "")
    top = max((policy.tier for policy in policies.values()), default=1)
    return {
        name
        for name, policy in policies.items()
        if {"REQUEUE", "CANCEL", "SUSPEND"} & set((policy.preempt_mode or facts.get("PreemptMode", "")).split(","))
        and not (by_tier and policy.tier == top)
    }


def apply_policies(draft: Draft) -> None:
    policies: dict[str, Policy] = {}
    for reading in reversed(draft.readings):
        policies |= reading.policies if isinstance(reading, Partitions) else {}
    preemptible, linear = _preemptible(policies, draft.facts), "linear" in draft.facts.get("SelectType", "")
    cpus = {node.name: node.cpus for node in draft.nodes}
    smallest = min(filter(None, cpus.values()), default=math.inf)
    max_times = {queue.name: queue.max_time for queue in draft.queues}
    no_policy = Policy()

    def has_every_cpu(job: Job) -> bool:
        """The one sign of --exclusive that every release and format gives."""
        return job.cpus is not None and job.cpus >= sum(cpus.get(name) or math.inf for name in job.nodes) > 0

    for position, job in enumerate(draft.jobs):
        queue = job.queues[0] if job.queues else ""
        policy = policies.get(queue, no_policy)
        default = job.default_limit or (job.time_limit is not None and job.time_limit == policy.default_time)
        whole = linear or policy.whole_nodes or ((job.cpus or 0) >= smallest and has_every_cpu(job))
        if default or whole or queue in preemptible:
            draft.jobs[position] = replace(
                job,
                time_limit=job.time_limit or (max_times.get(queue) if default else None),
                default_limit=default,
                whole_nodes=job.whole_nodes or whole,
                preemptible=job.preemptible or queue in preemptible,
            )
