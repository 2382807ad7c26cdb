"""A seeded, realistic cluster. Each module in `formats` writes it as its scheduler would."""

import random
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from hpcvitals.model import Cluster, Job, Node, NodeState, Outcome, Queue

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
GIB = 1 << 30
_CPUS = 128
_PROGRAMS = ("vasp", "gromacs", "bwa-mem", "train model", "wrf.exe", "lammps", "cp2k", "run_analysis.sh")


def _node(number: int, total: int, dice: random.Random, faults: float, all_down: bool) -> Node:
    gpus = 4 if number >= total * 0.9 else 0
    state: NodeState = "down" if all_down else dice.choice(("down", "drained")) if dice.random() < faults else "up"
    reason = {"down": "Not responding", "drained": dice.choice(("NHC: /scratch not mounted", "bad DIMM"))}.get(state)
    return Node(
        name=f"{'g' if gpus else 'r'}{number // 40:04}n{number % 40:02}",
        state=state,
        reason=reason,
        since=NOW - timedelta(minutes=dice.randint(5, 5000)) if reason else None,
        cpus=_CPUS,
        memory=512 * GIB,
        gpus=gpus,
        queues=("gpu" if gpus else "compute",),
        kernel="5.14.0-427",
        booted=NOW - timedelta(days=30),
    )


def _job(number: int, users: int, dice: random.Random) -> Job:
    cpus, user = dice.choice((1, 2, 4, 8, 16, 16)), dice.randrange(users)
    submitted = NOW - timedelta(seconds=dice.randint(0, 86400))
    return Job(
        id=str(100_000 + number),
        state="pending",
        wait="turn",
        name=f"{dice.choice(_PROGRAMS)}-{dice.randrange(1000)}",
        user=f"user{user:04}",
        group=f"lab{user // 10:03}",
        account=f"lab{user // 10:03}",
        queues=("compute",),
        cpus=cpus,
        memory=cpus * dice.choice((1, 2, 3)) * GIB,
        node_count=1,
        submitted=submitted,
        eligible=submitted,
        time_limit=timedelta(hours=dice.choice((24, 36, 48))),
    )


def _started(job: Job, node: Node, dice: random.Random) -> Job:
    assert job.submitted and job.cpus and job.memory
    elapsed = timedelta(seconds=int((NOW - job.submitted).total_seconds() * dice.uniform(0.4, 1)))
    return replace(
        job,
        state="running",
        wait=None,
        queues=node.queues,
        nodes=(node.name,),
        started=NOW - elapsed,
        elapsed=elapsed,
        cpu_time=timedelta(seconds=int(elapsed.total_seconds() * job.cpus * dice.uniform(0.7, 1))),
        memory_used=int(job.memory * dice.uniform(0.4, 0.95)) >> 20 << 20,
    )


def _loaded(node: Node, jobs: list[Job], dice: random.Random, faults: float) -> Node:
    used = sum(job.cpus or 0 for job in jobs)
    return replace(
        node,
        cpus_used=used,
        cpus_by_job=tuple((job.id, job.cpus or 0) for job in jobs),
        gpus_used=0,
        load=round(_CPUS * 2 if dice.random() < faults / 2 else used * dice.uniform(0.8, 1), 2),
        memory_assigned=sum(job.memory or 0 for job in jobs),
        memory_used=sum(job.memory_used or 0 for job in jobs) + 4 * GIB,
    )


def generate(
    nodes: int, jobs: int, ended: int = 0, seed: int = 1, faults: float = 0.02, all_down: bool = False
) -> Cluster:
    """Up to 70% of the jobs run, each on one node. With `all_down`, they are stranded there."""
    dice, users = random.Random(seed), max(3, jobs // 200)
    machines = [_node(number, nodes, dice, faults, all_down) for number in range(nodes)]
    usable = [node for node in machines if all_down or node.state == "up"] or machines
    held: dict[str, list[Job]] = {node.name: [] for node in machines}
    active, history = [], []
    for number in range(jobs):
        job, node = _job(number, users, dice), usable[number % len(usable)]
        if number < 0.7 * jobs and len(held[node.name]) < _CPUS // 16:
            held[node.name].append(job := _started(job, node, dice))
        elif dice.random() < faults * 3:
            job = replace(job, state="held", wait=None, held_by="admin")
        active.append(job)
    for number in range(jobs, jobs + ended):
        job = _started(_job(number, users, dice), dice.choice(usable), dice)
        outcome: Outcome = "failed" if dice.random() < faults * 3 else "completed"
        history.append(replace(job, state="ended", ended=NOW, outcome=outcome, exit_code=int(outcome == "failed")))
    members = {name: tuple(n.name for n in machines if name in n.queues) for name in ("compute", "gpu")}
    return Cluster(
        name="bench",
        scheduler="",
        now=NOW,
        nodes=tuple(_loaded(node, held[node.name], dice, faults) for node in machines),
        queues=tuple(Queue(name=name, open=True, nodes=names) for name, names in members.items() if names),
        jobs=tuple(active),
        history=tuple(history),
    )
