"""Reading large output on several cores. A fork shares the output, so only what is made of it is copied."""

import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar

from hpcvitals.schedulers.clock import Clock

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_LEAST_SHARE = 16 << 20  # Bytes of output that repay a fork.
_MOST_CORES = 4  # The machine has other work.
_PARCEL = 500  # Pickle remembers all that it has seen, so a long list goes in parts.
_sharers = ContextVar("sharers", default=1)  # Processes that are reading, and so divide the cores.


def cores_for(size: int) -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return max(1, min(min(usable, _MOST_CORES) // _sharers.get(), size // _LEAST_SHARE))


def _work_and_exit(work: Callable[[], list[_Result]], reader: int, writer: int) -> NoReturn:
    try:
        os.close(reader)  # So that writing fails if the parent has died.
        results = work()
        parcels = [pickle.dumps(results[at : at + _PARCEL]) for at in range(0, len(results), _PARCEL)]
        with os.fdopen(writer, "wb") as pipe:
            pickle.dump(parcels, pipe)
    finally:
        os._exit(0)


def _fork() -> int | None:
    with warnings.catch_warnings(), suppress(OSError):
        warnings.simplefilter("ignore", DeprecationWarning)  # Of other threads' locks, which a reader never takes.
        return os.fork()
    return None


@contextmanager
def meanwhile(work: Callable[[], list[_Result]]) -> Iterator[Callable[[], list[_Result]]]:
    """Starts `work` in a child, and gives what waits for its results.

    If the child fails in any way, the work is done again here, so that an error is raised where it can be handled.
    """
    reader, writer = os.pipe()
    if (child := _fork()) == 0:
        _work_and_exit(work, reader, writer)
    os.close(writer)

    def results() -> list[_Result]:
        with suppress(EOFError, pickle.UnpicklingError):
            return [result for parcel in pickle.load(pipe) for result in pickle.loads(parcel)]
        return work()

    with os.fdopen(reader, "rb") as pipe:
        try:
            yield results
        finally:
            if child:
                with suppress(ChildProcessError):  # Where SIGCHLD is ignored, it is gone without being waited for.
                    if not os.waitpid(child, os.WNOHANG)[0]:
                        os.kill(child, signal.SIGKILL)
                        os.waitpid(child, 0)


def side_by_side(works: Sequence[Callable[[], list[_Result]]], clock: Clock | None = None) -> list[_Result]:
    """All their results, with the first done here. Of what the others change on the side, only `clock` is kept."""

    def with_latest_times(work: Callable[[], list[_Result]]) -> list[Any]:
        return [*work(), clock and (clock.latest_exact, clock.latest_local)]

    with ExitStack() as held:
        held.callback(_sharers.reset, _sharers.set(_sharers.get() * len(works)))
        awaited = [held.enter_context(meanwhile(partial(with_latest_times, work))) for work in works[1:]]
        results = works[0]()
        for wait in awaited:
            *more, latest = wait()
            results += more
            if clock:
                clock.catch_up(*latest)
    return results


def shared_out(
    work: Callable[[Sequence[_Item]], list[_Result]], items: Sequence[_Item], size: int, clock: Clock | None = None
) -> list[_Result]:
    """`work(items)`, where the items stand for `size` bytes of output."""
    cores = max(1, min(cores_for(size), len(items)))
    shares = (items[len(items) * n // cores : len(items) * (n + 1) // cores] for n in range(cores))
    return side_by_side([partial(work, share) for share in shares], clock)
