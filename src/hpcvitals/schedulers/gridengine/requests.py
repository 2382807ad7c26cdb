"""What a job's -l resources amount to. Sites define their own, so one that cannot be read counts as not asked for."""

from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from hpcvitals.schedulers.gridengine.records import Request
from hpcvitals.schedulers.gridengine.values import duration, size, whole

_Value = TypeVar("_Value")

_FREE_MEMORY = ("m_mem_free", "mem_free")
_MEMORY_LIMITS = ("h_vmem", "h_rss", "h_data", "virtual_free", "s_vmem")
_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")
_TIME = ("h_rt", "s_rt")
_FOR_EACH_JOB = "2"


def _values(request: Request, names: Iterable[str], read: Callable[[str], _Value | None]) -> dict[str, _Value]:
    found = {}
    for name in names:
        if name in request.resources:
            with suppress(ValueError):
                if value := read(request.resources[name]):
                    found[name] = value
    return found


def memory_of(request: Request, slots: int | None, consumable: Mapping[str, str]) -> int | None:
    asked = _values(request, _FREE_MEMORY + _MEMORY_LIMITS, size).items()
    return max((n if consumable.get(name) == _FOR_EACH_JOB else n * (slots or 1) for name, n in asked), default=None)


def host_memory_of(request: Request, consumables: Container[str]) -> int | None:
    """The least that a host must have. A limit asks nothing of it, unless the site counts it as consumable."""
    names = ("mem_total", *_FREE_MEMORY, *(name for name in _MEMORY_LIMITS if name in consumables))
    return max(_values(request, names, size).values(), default=None)


def gpus_of(request: Request, slots: int | None, consumable: Mapping[str, str]) -> int | None:
    asked = _values(request, _GPUS, whole).items()
    return max((n * (slots or 1) if consumable.get(name) == "1" else n for name, n in asked), default=None)


def time_limit_of(request: Request) -> timedelta | None:
    """s_rt only sends a signal, which a job may outlive."""
    return _values(request, ("h_rt",), duration).get("h_rt")


def other_needs_of(request: Request) -> str | None:
    counted = ("mem_total", *_FREE_MEMORY, *_MEMORY_LIMITS, *_TIME, "h_stack")
    needs = [f"{name}={value}" for name, value in request.resources.items() if name not in counted]
    needs += [f"-q {queue}" for queue in request.queues if "@" in queue]
    needs += [f"-pe {request.parallel}"] if request.parallel else []
    return ", ".join(needs) or None
