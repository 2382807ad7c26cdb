"""The jobs that ended within the window: which node ate them, and whose failed or wasted what they held."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from statistics import median_low
from typing import Any

import pytest

from hpcvitals.model import Cluster, Job, Node, User
from hpcvitals.model.blame import lost_jobs, quick_failures
from hpcvitals.model.usage import (
    Use,
    commonest,
    failure_cause,
    has_failed,
    outcomes_told,
    recent_by_user,
    recent_usage,
    run_time,
    time_efficiency,
)
from hpcvitals.text import count, duration, listing, natural_key
from hpcvitals.text.amounts import amount, percentage, the_last
from hpcvitals.verdicts import fail, masked

pytestmark = pytest.mark.needs("accounting", instead=True)

STATE_CHECKS = {"down": "node_down", "error": "node_error", "drained": "node_drained", "draining": "node_drained"}


def its_state(node: Node) -> tuple[str, str] | None:
    return (STATE_CHECKS[node.state], node.name) if node.state in STATE_CHECKS else None


def main_cause(failed: list[Job]) -> str:
    cause, times = commonest(Counter(map(failure_cause, failed)))[0]
    return f"all with {cause}" if times == len(failed) else f"most often with {cause} ({times:,})"


@cache
def outcomes_on_nodes_known(cluster: Cluster) -> bool:
    ran = [job for job in cluster.recent if job.outcome != "cancelled"]
    return not ran or (outcomes_told(ran) and any(job.nodes for job in ran))


def recovered(node: Node, eaten: list[Job], ended: list[Job], jobs: int) -> bool:
    if not (last := max((job.ended for job in eaten if job.ended), default=None)):
        return False
    since = sum(job.outcome == "completed" and bool(job.started and job.started > last) for job in ended)
    return since > jobs or bool(node.booted and node.booted > last)


@pytest.mark.severity("critical")
@pytest.mark.hurts_jobs
@pytest.mark.remedy(drain_node="To keep new jobs off it", show_node="See what the scheduler knows")
def test_node_black_hole(
    node: Node, cluster: Cluster, jobs: int = 10, users: int = 2, seconds: float = 60, percent: float = 80
) -> None:
    """Jobs fail as soon as they start on this node, which frees it to take the next. Drain it, then look
    for a missing mount, a full disk or a broken user lookup.

    Fires when `jobs` or more, of `users` or more, failed within `seconds` of starting, and are `percent`
    of all that ended there within the window. Quiet for one user's broken array, for jobs that fail on
    most other nodes too, for a node that is already out of service unless `--maintenance` names it,
    and once it has rebooted or completed over `jobs` since.
    """
    if node.state == "down" or (node.state in ("drained", "draining", "maintenance") and not node.returning):
        masked()
    if not outcomes_on_nodes_known(cluster):
        pytest.skip("it was not reported where and how jobs ended")
    failures = quick_failures(cluster, seconds)
    eaten = failures.of_black_hole(node.name, jobs, users, percent)
    if eaten and not recovered(node, eaten, (here := failures.on[node.name]).ended, jobs):
        fail(
            f"eats jobs: {len(eaten):,} of the {len(here.ended):,} that ended there in {the_last(cluster.window)} "
            f"({percentage(len(eaten), len(here.ended))}) failed within {seconds:g} s of starting, "
            f"{main_cause(eaten)}; they were of {count(len(here.users), 'user')}",
            cause=f"eating jobs: at least {percent:g}% failed within {seconds:g} s of starting",
            caused_by=its_state(node),
            extent=[job.id for job in eaten],
        )


@pytest.mark.reads("history.node_failed")
@pytest.mark.remedy(show_node="See what the scheduler knows")
@pytest.mark.hurts_jobs
def test_node_lost_jobs(node: Node, cluster: Cluster, jobs: int = 1) -> None:
    """Jobs ended because this node failed. Find out why it did, and tell their owners.

    Fires when `jobs` or more were lost within the window, even if they were then started again. Of a
    parallel job's nodes, only the one that failed is named.
    """
    by_node, suspects = lost_jobs(cluster)
    if lost := by_node.get(node.name):
        if len(lost) >= jobs:
            lost = sorted(lost, key=lambda job: natural_key(job.id))
            which = listing([f"job {job.id}" + f" ({job.user})" * bool(job.user) for job in lost], 3)
            fail(
                f"lost {count(len(lost), 'job')} through its failure in {the_last(cluster.window)}: {which}",
                cause=f"lost jobs through a failure in {the_last(cluster.window)}",
                caused_by=its_state(node),
                extent=[job.id for job in lost],
            )
    elif node.name in suspects:
        pytest.skip("a parallel job was lost, and it was not reported which of its nodes failed")
    elif not outcomes_on_nodes_known(cluster):
        pytest.skip("it was not reported where and how jobs ended")


@cache
def eaten_on(cluster: Cluster, name: str, seconds: float, jobs: int, users: int, percent: float) -> set[str]:
    return {job.id for job in quick_failures(cluster, seconds).of_black_hole(name, jobs, users, percent)}


def not_eaten(ended: list[Job], cluster: Cluster, setting: Callable[..., Any]) -> list[Job]:
    eaten = {}
    for name in {name for job in ended if has_failed(job) for name in job.nodes}:
        limits = (setting(f"node_black_hole.{key}", Node(name=name)) for key in ("seconds", "jobs", "users", "percent"))
        eaten[name] = eaten_on(cluster, name, *limits)
    return [job for job in ended if not any(job.id in eaten.get(name, ()) for name in job.nodes)]


def test_user_failing_jobs(
    user: User, cluster: Cluster, setting: Callable[..., Any], percent: float = 50, jobs: int = 20
) -> None:
    """Most of the user's jobs fail. Ask them to read a failed job's output, and to try one job before
    they submit many.

    Fires when over `percent` of `jobs` or more that ended within the window failed, timed out, ran out of
    memory or could not start. Cancellations and node failures are not the user's failures, and jobs that
    a black hole ate are left out.
    """
    recent = recent_by_user(cluster).get(user.name, [])
    ended = [job for job in recent if job.outcome != "unknown"]
    if not outcomes_told(recent):
        pytest.skip("it was not reported how jobs ended")
    if len(ended) < jobs or 100 * sum(map(has_failed, ended)) <= percent * len(ended):
        return
    ended = not_eaten(ended, cluster, setting)
    failed = list(filter(has_failed, ended))
    if len(ended) >= jobs and 100 * len(failed) > percent * len(ended):
        places = {name for job in failed for name in job.nodes}
        fine_elsewhere = any(j.outcome == "completed" and j.nodes and places.isdisjoint(j.nodes) for j in ended)
        hint = f"; only on {min(places)}, so look at that node too" if len(places) == 1 and fine_elsewhere else ""
        fail(
            f"had {len(failed):,} of {count(len(ended), 'job')} fail in {the_last(cluster.window)} "
            f"({percentage(len(failed), len(ended))}, over {percent:g}%), {main_cause(failed)}{hint}",
            cause=f"had over {percent:g}% of their jobs fail in {the_last(cluster.window)}",
            extent=float(len(failed)),
        )


def efficiency_of(use: Use, missing: str) -> float | None:
    if use.unmeasured and not use.jobs:
        pytest.skip(missing)
    return use.efficiency


@pytest.mark.severity("notice")
@pytest.mark.reads("history.cpu_time")
def test_user_wasting_cpu(user: User, cluster: Cluster, percent: float = 60, hours: float = 100, jobs: int = 3) -> None:
    """The user's jobs leave idle much of the CPUs that they hold. They should ask for fewer, or check
    that their program runs in parallel.

    Fires on an efficiency under `percent`, over `jobs` or more that held over `hours` CPU-hours and ended
    within the window. GPU jobs are left out, and so are parallel jobs whose CPU time was counted on one node only.
    """
    cpu = recent_usage(cluster, user.name).cpu
    efficiency = efficiency_of(cpu, "no ended job has its whole CPU time, its CPUs and a run time")
    if efficiency is not None and 100 * efficiency < percent and cpu.held > hours and cpu.jobs >= jobs:
        fail(
            f"used {percentage(efficiency)} of the {amount(cpu.held)} CPU-hours that {count(cpu.jobs, 'job')} held "
            f"in {the_last(cluster.window)}, under {percent:g}%: {amount(cpu.held - cpu.used)} CPU-hours wasted",
            cause=f"used under {percent:g}% of the CPU-hours that they held in {the_last(cluster.window)}",
            extent=cpu.held - cpu.used,
        )


@pytest.mark.severity("notice")
@pytest.mark.reads("history.memory_used")
def test_user_wasting_memory(user: User, cluster: Cluster, percent: float = 35, gib_hours: float = 1000) -> None:
    """The user's jobs ask for far more memory than they use, which keeps other jobs off the nodes. They
    should ask for a little over their jobs' peak.

    Fires when the jobs that ended within the window used under `percent` of their request, and left over
    `gib_hours` unused. Jobs that have whole nodes are left out.
    """
    memory = recent_usage(cluster, user.name).memory
    efficiency = efficiency_of(memory, "no ended job has a memory request, a peak and a run time")
    if efficiency is not None and 100 * efficiency < percent and (unused := memory.held - memory.used) > gib_hours:
        fail(
            f"used {percentage(efficiency)} of the memory that {count(memory.jobs, 'job')} asked for in "
            f"{the_last(cluster.window)}, under {percent:g}%: {amount(unused)} GiB-hours unused",
            cause=f"used under {percent:g}% of the memory that they asked for in {the_last(cluster.window)}",
            extent=unused,
        )


@pytest.mark.severity("notice")
@pytest.mark.reads("history.time_limit")
def test_user_wasting_walltime(
    user: User, cluster: Cluster, percent: float = 20, jobs: int = 10, share: float = 50, limit_minutes: float = 5
) -> None:
    """The user asks for far more time than their jobs need, so the scheduler cannot fit them into gaps.
    With shorter limits they would start sooner.

    Fires when `jobs` or more that completed within the window used under `percent` of their limits, and
    are at least `share` percent of the user's completed jobs. Default limits, and limits of
    `limit_minutes` or less, are left out.
    """
    recent = recent_by_user(cluster).get(user.name, [])
    if not outcomes_told(recent):
        pytest.skip("it was not reported how jobs ended")
    chosen = [job for job in recent if job.outcome == "completed" and not job.default_limit]
    timed = [(job, part) for job in chosen if (part := time_efficiency(job)) is not None]
    if chosen and not timed:
        pytest.skip("no completed job has a time limit and a run time")
    short = [
        (run_time(job), job.time_limit)
        for job, part in timed
        if 100 * part < percent and job.time_limit and job.time_limit.total_seconds() > 60 * limit_minutes
    ]
    if short and len(short) >= jobs and 100 * len(short) >= share * len(timed):
        ran, limit = (duration(median_low(spans)) for spans in zip(*short, strict=True))
        fail(
            f"had {len(short):,} of {count(len(timed), 'completed job')} use under {percent:g}% of their time limit "
            f"in {the_last(cluster.window)}: typically {ran} of {limit}",
            cause=f"had most jobs use under {percent:g}% of their time limit in {the_last(cluster.window)}",
            extent=float(len(short)),
        )
