"""What a waiting job asks of nodes, from its `select`."""

from functools import lru_cache
from typing import NamedTuple

from hpcvitals.schedulers.pbs_family import values

_COUNTED = {"ncpus", "mem", "ngpus", "host", "vnode", "mpiprocs", "ompthreads"}


class Request(NamedTuple):
    chunks: int | None = None
    cpus: int | None = None  # Of the largest chunk, as are memory and GPUs.
    memory: int | None = None
    gpus: int | None = None
    nodes: tuple[str, ...] = ()
    others: tuple[str, ...] = ()


@lru_cache(maxsize=4096)
def request(select: str | None) -> Request:
    """`2:ncpus=4:mem=8gb+host=n1`. A chunk without a count is wanted once."""
    if not select:
        return Request()
    count, chunks = 0, []
    for chunk in select.split("+"):
        parts = chunk.split(":")
        count += int(parts[0]) if parts[0].isdecimal() else 1
        chunks.append(dict(part.split("=", 1) for part in parts if "=" in part))
    others = (f"{key}={value}" for chunk in chunks for key, value in chunk.items() if key not in _COUNTED)
    return Request(
        count,
        max(values.number(chunk.get("ncpus")) or 0 for chunk in chunks) or None,
        max(values.size(chunk.get("mem")) or 0 for chunk in chunks) or None,
        max(values.number(chunk.get("ngpus")) or 0 for chunk in chunks) or None,
        tuple(dict.fromkeys(filter(None, (chunk.get("vnode") or chunk.get("host") for chunk in chunks)))),
        tuple(dict.fromkeys(others)),
    )
