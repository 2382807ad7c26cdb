"""Pictures of saved numactl output, which is no cluster and so never reaches the loader."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from hpcvitals.capture.saved import Opened
from hpcvitals.errors import InputError
from hpcvitals.model.placement import NumaNode, Placement
from hpcvitals.plugin.views.cores import describe_machine, legend_for, numa_views
from hpcvitals.probes.placement.cpulists import cpu_ranges, named_cpus
from hpcvitals.probes.placement.numactl import Binding, read_binding, read_hardware
from hpcvitals.results.placement import CpuView, PlacementView
from hpcvitals.text import count

_LARGEST = 1 << 20  # numactl prints a few KiB.


def numactl_views(paths: Sequence[Path]) -> list[PlacementView]:
    """One for each binding, or without any, for each machine. Empty if the files hold neither."""
    opened = Opened()
    for path in paths:
        if not zipfile.is_zipfile(path):
            opened.add(path)
    texts = {file.label: file.stdout.decode(errors="replace") for file in opened.files if len(file.stdout) < _LARGEST}
    machines = {label: found for label, text in texts.items() if (found := read_hardware(text, label))}
    bindings = {label: bound for label, text in texts.items() if (bound := read_binding(text, label))}
    if not bindings:
        return [_view(label, machine, None) for label, machine in machines.items()]
    if len(machines) > 1:
        raise InputError(
            f"there are {len(machines)} outputs of numactl --hardware: give the one that the binding is on"
        )
    return [_view(label, next(iter(machines.values()), None), binding) for label, binding in bindings.items()]


def _binding_remarks(label: str, machine: Placement, binding: Binding, known: bool) -> list[str]:
    if lacking := binding.cpus - machine.cpus:
        raise InputError(f"{label} is bound to {named_cpus(lacking)}, which that numactl --hardware does not have")
    local = {node.id for node in machine.numa if node.cpus & binding.cpus} if known else binding.cpu_nodes
    where = f" on NUMA {cpu_ranges(local)}" if local else ""
    memory = f"; memory from NUMA {cpu_ranges(binding.memory_nodes)}" if binding.memory_nodes else ""
    policy = f", policy {binding.policy}" if binding.policy else ""
    remarks = [f"Bound to {named_cpus(binding.cpus)}{where}{memory}{policy}."]
    if binding.memory_nodes and (remote := local - binding.memory_nodes):
        remarks.append(f"The CPUs of NUMA {cpu_ranges(remote)} have only remote memory.")
    return remarks


def _view(label: str, hardware: Placement | None, binding: Binding | None) -> PlacementView:
    bound = binding.cpus if binding else frozenset()
    machine = hardware or Placement(numa=(NumaNode(id=0, cpus=bound),), cores=tuple((cpu,) for cpu in sorted(bound)))
    numa = numa_views(machine, lambda cpu: CpuView(id=cpu, state="held" if cpu in bound else "free"))
    remarks = _binding_remarks(label, machine, binding, hardware is not None) if binding else []
    if not hardware:
        numa[0].id, numa[0].about = None, "give numactl --hardware as well, to see them by NUMA node"
    elif len(hardware.cores) < len(hardware.cpus):
        remarks.append("The CPUs in one column are taken for SMT siblings, by their numbering.")
    return PlacementView(
        node=label,
        title=label,
        machine=describe_machine(hardware) if hardware else count(len(bound), "CPU"),
        remarks=remarks,
        numa=numa,
        legend=legend_for(numa, held="bound to it", free="not bound to it" if binding else "a CPU"),
    )
