"""What a job's -l resources amount to. Sites define their own, so one that cannot be read counts as not asked for."""

import re
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple, TypeVar

from hpcvitals.schedulers.gridengine.records import Request
from hpcvitals.schedulers.gridengine.values import duration, size, whole

_Value = TypeVar("_Value")

INTERACTIVE_NAMES = ("QLOGIN", "QRLOGIN", "INTERACTIVE")
_FREE_MEMORY = ("m_mem_free", "mem_free")
_ENFORCED = ("h_vmem", "h_rss", "h_data", "s_vmem")
_MEMORY_LIMITS = (*_ENFORCED, "virtual_free")
_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")
_TIME = ("h_rt", "s_rt")
_EXCLUSIVE = ("exclusive", "excl")
_NOT_COUNTED, _FOR_EACH_SLOT, _FOR_EACH_JOB = "0", "1", "2"
# No output gives a parallel environment's allocation rule, but sites name those for one host alike.
_ONE_HOST = re.compile("smp|thread|openmp|^omp|shared|shm|local|single|serial|multicore|mcore|onenode", re.IGNORECASE)


class Amounts(NamedTuple):
    memory: int | None
    memory_limit: int | None  # At which Grid Engine stops it.
    gpus: int | None
    time: timedelta | None
    soft_time: timedelta | None  # It only sends a signal, which a job may outlive.
    exclusive: bool


def _values(request: Request, names: Iterable[str], read: Callable[[str], _Value | None]) -> dict[str, _Value]:
    found = {}
    for name, text in request.resources:
        if name in names:
            with suppress(ValueError):
                if value := read(text):
                    found[name] = value
    return found


@lru_cache(maxsize=16384)
def amounts(request: Request, slots: int | None) -> Amounts:
    """For the whole job. Memory counts for each slot, unless the site is seen to count it otherwise."""
    counting, slots = dict(request.counting), slots or 1

    def memory(name: str, amount: int) -> int:
        once = counting.get(name) == _FOR_EACH_JOB or (counting.get(name) == _NOT_COUNTED and name not in _ENFORCED)
        return amount if once else amount * slots

    sizes = {name: memory(name, n) for name, n in _values(request, _FREE_MEMORY + _MEMORY_LIMITS, size).items()}
    gpus, times = _values(request, _GPUS, whole).items(), _values(request, _TIME, duration)
    return Amounts(
        memory=max(sizes.values(), default=None),
        memory_limit=min((n for name, n in sizes.items() if name in _ENFORCED), default=None),
        gpus=max((n * slots if counting.get(name) == _FOR_EACH_SLOT else n for name, n in gpus), default=None),
        time=times.get("h_rt"),
        soft_time=times.get("s_rt"),
        exclusive=any(name in _EXCLUSIVE and text.lower() in ("", "1", "true") for name, text in request.resources),
    )


def may_span_hosts(request: Request, slots: int | None) -> bool:
    return (slots or 1) > 1 and not _ONE_HOST.search(request.parallel or "")


def host_memory_of(request: Request, consumables: Container[str]) -> int | None:
    """The least that a host must have. A limit asks nothing of it, unless the site counts it as consumable."""
    counted = [name for name, how in request.counting if how != _NOT_COUNTED]
    limits = [name for name in _MEMORY_LIMITS if name in consumables or name in counted]
    return max(_values(request, ("mem_total", *_FREE_MEMORY, *limits), size).values(), default=None)


def other_needs_of(request: Request) -> str | None:
    counted = ("mem_total", *_FREE_MEMORY, *_MEMORY_LIMITS, *_TIME, "h_stack")
    needs = [f"{name}={value}" for name, value in request.resources if name not in counted]
    needs += [f"-q {queue}" for queue in request.queues if "@" in queue]
    needs += [f"-pe {request.parallel}"] if request.parallel else []
    return ", ".join(needs) or None
