"""What a job asks for with `nodes=` and `procs=`, as Torque's jobs do."""

from collections.abc import Mapping
from typing import NamedTuple

from hpcvitals.schedulers.pbs_family import values
from hpcvitals.schedulers.pbs_family.alike import once_for_each

_MODES = ("shared", "exclusive", "exclusive_thread", "exclusive_process", "default", "reseterr")
_UNCOUNTED = ("software", "gres", "host", "hostlist", "partition", "flags", "advres", "file", "arch", "opsys")
_RESOURCES = ("nodes", "procs", "ncpus", "gpus", "feature", *_UNCOUNTED)
REQUEST_KEYS = ("req_information.task_count.0", *(f"Resource_List.{key}" for key in _RESOURCES))


class Chunk(NamedTuple):
    """One part of `nodes=2:ppn=8:gpus=1:fast+n07`."""

    nodes: int
    cpus: int
    gpus: int
    properties: tuple[str, ...]
    other: tuple[str, ...]


class Request(NamedTuple):
    cpus: int | None
    gpus: int | None
    node_count: int | None
    cpus_per_node: int | None
    gpus_per_node: int | None
    features: str | None
    other_needs: str | None


def _chunks(text: str) -> tuple[Chunk, ...]:
    chunks = []
    for part in filter(None, text.partition("#")[0].split("+")):
        first, *words = part.split(":")
        if "=" in first:
            first, words = "1", [first, *words]
        counts = dict(word.split("=", 1) for word in words if "=" in word)
        cpus, gpus = values.number(counts.pop("ppn", None)) or 1, values.number(counts.pop("gpus", None)) or 0
        properties = tuple(word for word in words if "=" not in word and word not in _MODES)
        # A word in place of the count may be a host or a property.
        other = (*(() if first.isdecimal() else (first,)), *map("=".join, counts.items()))
        chunks.append(Chunk(int(first) if first.isdecimal() else 1, cpus, gpus, properties, other))
    return tuple(chunks)


@once_for_each(*REQUEST_KEYS)
def request_of(said: Mapping[str, str]) -> Request:
    chunks = _chunks(said.get("Resource_List.nodes", ""))
    anywhere, together = (values.number(said.get(f"Resource_List.{key}")) or 0 for key in ("procs", "ncpus"))
    gpus = sum(chunk.nodes * chunk.gpus for chunk in chunks) or values.number(said.get("Resource_List.gpus")) or 0
    features = [word for chunk in chunks for word in chunk.properties]
    features += filter(None, said.get("Resource_List.feature", "").split(":"))
    other = [word for chunk in chunks for word in chunk.other]
    other += [f"{key}={value}" for key in _UNCOUNTED if (value := said.get(f"Resource_List.{key}"))]
    if len(set(chunks)) > 1:
        other.append("nodes of several kinds")
    if by_task := "req_information.task_count.0" in said:
        other.append("tasks placed with -L")
    cpus = max(anywhere + sum(chunk.nodes * chunk.cpus for chunk in chunks), together)
    return Request(
        cpus=cpus or (None if by_task else 1),
        gpus=gpus,
        node_count=None if anywhere or by_task else sum(chunk.nodes for chunk in chunks) or 1,
        cpus_per_node=max((chunk.cpus for chunk in chunks), default=together) or None,
        gpus_per_node=max((chunk.gpus for chunk in chunks), default=0) or None,
        features="&".join(dict.fromkeys(features)) or None,
        other_needs=", ".join(other) or None,
    )
