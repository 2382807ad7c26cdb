"""From a machine's occupancy to the picture of its cores."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from string import ascii_uppercase

from hpcvitals.model.placement import Cpus, NumaNode, Placement, Process
from hpcvitals.probes.placement.cpulists import cpu_ranges, named_cpus
from hpcvitals.probes.placement.leftovers import stale_groups, stray_processes
from hpcvitals.probes.placement.occupancy import Occupancy, Tenant
from hpcvitals.probes.placement.wording import crowded
from hpcvitals.results.placement import CpuState, CpuView, HolderView, NumaView, PlacementView, ThreadsView
from hpcvitals.text import count, size

NO_JOB = "?"

_LEGEND: dict[CpuState, str] = {
    "busy": "busy threads on it",
    "crowded": "crowded",
    "shared": "in several jobs' cpusets",
    "unused": "unused core",
    "held": "sibling of a busy CPU",
    "outside": "busy outside any job",
    "other": "another job's",
    "free": "free",
}


def key_for(number: int) -> str:
    """A to Z, then AA."""
    return (key_for(number // 26 - 1) if number >= 26 else "") + ascii_uppercase[number % 26]


def describe_machine(placement: Placement) -> str:
    cpus, cores = len(placement.cpus), len(placement.cores)
    shape = count(cpus, "CPU") + (f" on {count(cores, 'core')}" if cores != cpus else "")
    return f"{shape}, {count(len(placement.numa), 'NUMA node')}"


def _memory(node: NumaNode) -> str | None:
    if not node.memory:
        return None if node.memory is None else "no memory"
    return size(node.memory) + (f", {size(node.memory_free)} free" if node.memory_free is not None else "")


def numa_views(placement: Placement, cell: Callable[[int], CpuView]) -> list[NumaView]:
    views = []
    for node in placement.numa:
        cores = [[cell(cpu) for cpu in core if cpu in node.cpus] for core in placement.cores if core[0] in node.cpus]
        about = "; ".join(filter(None, (named_cpus(node.cpus) if node.cpus else "no CPUs", _memory(node))))
        views.append(NumaView(id=node.id, about=about, cores=cores))
    return views


def legend_for(numa: list[NumaView], **wording: str) -> dict[CpuState, str]:
    states = {cpu.state for node in numa for core in node.cores for cpu in core}
    return {state: wording.get(state, words) for state, words in _LEGEND.items() if state in states}


def _busy_on(processes: Sequence[Process]) -> dict[int, list[str]]:
    threads = defaultdict(list)
    for process in processes:
        for thread in process.busy:
            tid = f"/{thread.id}" if thread.id != process.pid else ""
            threads[thread.cpu].append(f"{process.name} {process.pid}{tid}")
    return dict(threads)


class _Picture:
    def __init__(self, inside: Occupancy, drawn: list[Tenant], outside: Sequence[Process] = ()) -> None:
        self.inside = inside
        self.keys = {tenant: key_for(number) for number, tenant in enumerate(drawn)}
        self.threads = _busy_on([*(process for tenant in drawn for process in tenant.processes), *outside])
        self.holders: dict[int, list[Tenant]] = defaultdict(list)
        self.crowded: set[int] = set()
        self.working: set[int | None] = set()  # Cores.
        for tenant in drawn:
            running_on = _busy_on(tenant.processes).keys()
            # A cgroup that a job left behind keeps nobody off its CPUs.
            holds = tenant.cpus if tenant.job or tenant.processes else None
            for cpu in running_on | (holds or set()):
                self.holders[cpu].append(tenant)
            self.crowded |= tenant.crowding.cpus if tenant.crowding else set()
            self.working.update(map(inside.core_of.get, running_on))
        others = (tenant for tenant in inside.tenants if tenant not in self.keys and (tenant.job or tenant.processes))
        self.others: Cpus = frozenset().union(*(tenant.cpus or () for tenant in others))

    def cell(self, cpu: int) -> CpuView:
        threads, keys = self.threads.get(cpu, ()), tuple(self.keys[tenant] for tenant in self.holders.get(cpu, ()))
        state = self._state(cpu)
        keys = (NO_JOB,) if state == "outside" else keys
        return CpuView(id=cpu, state=state, keys=keys, busy=len(threads), threads=tuple(threads))

    def _state(self, cpu: int) -> CpuState:
        inside = self.inside
        if cpu not in self.holders:
            return "outside" if cpu in self.threads else "other" if cpu in self.others else "free"
        if cpu in inside.overlaps and not inside.sharing_allowed:
            return "shared"
        if cpu in self.crowded:
            return "crowded"
        if cpu in self.threads:
            return "busy"
        return "held" if inside.placement.hidden or inside.core_of.get(cpu) in self.working else "unused"

    def views(self) -> tuple[list[NumaView], dict[CpuState, str]]:
        numa = numa_views(self.inside.placement, self.cell)
        return numa, legend_for(numa, **({"held": "held; threads not seen"} if self.inside.placement.hidden else {}))


def _busy(processes: Sequence[Process]) -> int:
    return sum(len(process.busy) for process in processes)


def _confinement(tenant: Tenant) -> str:
    return cpu_ranges(tenant.cpus) if tenant.cpus else "not confined"


def _thread_rows(tenant: Tenant) -> Iterator[ThreadsView]:
    for process in tenant.processes:
        by_mask = defaultdict(list)
        for thread in process.busy:
            by_mask[thread.allowed].append(thread.cpu)
        for mask, cpus in by_mask.items():
            yield ThreadsView(
                pid=process.pid,
                process=process.name,
                busy=len(cpus),
                on=cpu_ranges(cpus, 4),
                bound_to=cpu_ranges(mask, 4),
                crowded=bool(tenant.crowding and mask <= tenant.crowding.cpus),
            )


def job_view(inside: Occupancy, tenant: Tenant, most_rows: int) -> PlacementView:
    numa, legend = _Picture(inside, [tenant]).views()
    name = tenant.job.name if tenant.job else None
    about = ", ".join(filter(None, (name and name[:40], tenant.user)))
    has = count(tenant.cores, "core") if tenant.cores else "cores"
    remarks = [f"It has {has} ({named_cpus(tenant.cpus)})" if tenant.cpus else f"It has {has} and no cpuset"]
    if inside.placement.gap:
        remarks[0] += f". Only part can be seen: {inside.placement.gap}."
    else:
        asleep = sum(threads for process in tenant.processes for _, threads in process.sleeping)
        remarks[0] += f", with {count(_busy(tenant.processes), 'busy thread')} and {asleep:,} sleeping."
    if tenant.crowding:
        remarks.append(f"Crowded: {crowded(tenant.crowding, tenant.cores)}.")
    if tenant.guessed and tenant.group:
        remarks.append(f"Its cgroup, {tenant.group.name}, was matched by owner and start time.")
    rows = sorted(_thread_rows(tenant), key=lambda row: (not row.crowded, row.pid))
    return PlacementView(
        node=inside.name,
        job=tenant.name,
        title=f"Job {tenant.name}{f' ({about})' if about else ''} on {inside.name}",
        machine=describe_machine(inside.placement),
        remarks=remarks,
        numa=numa,
        legend=legend,
        holders=[HolderView(key="A", job=tenant.name, user=tenant.user, cpus=_confinement(tenant), busy=0)],
        threads=rows[:most_rows],
        rows_left_out=max(0, len(rows) - most_rows),
    )


def _holder_rows(inside: Occupancy) -> Iterator[HolderView]:
    # With no job list, or part of one, nothing can be called a leftover.
    jobs = inside.cluster.source("jobs")
    judged = jobs.status == "ok" and not (jobs.gap or jobs.unreadable or inside.placement.hidden)
    stale = stale_groups(inside) if judged else []
    sharing = set() if inside.sharing_allowed else {t for holders in inside.overlaps.values() for t in holders}
    for number, tenant in enumerate(inside.tenants):
        faults = ["stale cgroup"] * (tenant in stale) + ["shares CPUs"] * (tenant in sharing)
        faults += [f"crowded, {count(tenant.crowding.unused, 'core')} unused"] if tenant.crowding else []
        state = [tenant.job.state] if tenant.job and tenant.job.state != "running" else []
        yield HolderView(
            key=key_for(number),
            job=tenant.name,
            user=tenant.user,
            cpus=_confinement(tenant),
            busy=_busy(tenant.processes),
            remark="; ".join(faults + state) or None,
            at_fault=bool(faults),
        )
    strays = {process.pid for process in stray_processes(inside)} if judged else set()
    by_user = defaultdict(list)
    for process in inside.outside:
        if process.busy or process.pid in strays:
            by_user[process.user].append(process)
    for user, processes in sorted(by_user.items()):
        stray = any(process.pid in strays for process in processes)
        names = list(dict.fromkeys(process.name for process in processes))
        yield HolderView(
            key=NO_JOB,
            job=None,
            user=user,
            cpus=cpu_ranges(_busy_on(processes)),
            busy=_busy(processes),
            remark=f"{'stray' if stray else 'in no job'}: {', '.join(names[:3])}{', ...' * (len(names) > 3)}",
            at_fault=stray,
        )


def node_view(inside: Occupancy, most_rows: int | None = None) -> PlacementView:
    numa, legend = _Picture(inside, inside.tenants, inside.outside).views()
    rows = list(_holder_rows(inside))
    kept = sorted(rows, key=lambda row: not row.at_fault)[:most_rows]
    remarks = [f"Only part can be seen: {inside.placement.gap}."] if inside.placement.gap else []
    if unseen := [job for job in inside.jobs if job.id not in inside.by_job]:
        remarks.append(f"No cgroup or process was found for {count(len(unseen), 'job')}, such as {unseen[0].id}.")
    return PlacementView(
        node=inside.name,
        title=f"Node {inside.name}",
        machine=describe_machine(inside.placement),
        remarks=remarks,
        numa=numa,
        legend=legend,
        holders=rows if len(kept) == len(rows) else kept,
        rows_left_out=len(rows) - len(kept),
    )
