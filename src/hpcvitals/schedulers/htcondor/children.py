"""Running questions side by side in child processes: the bindings hold the GIL and ignore short time-outs."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import msgspec

from hpcvitals.schedulers.htcondor.document import Kind, Part

_MOST_AT_ONCE = 64


@dataclass(frozen=True)
class Task:
    kind: Kind
    daemon: str
    ask: Callable[[Part], None]  # Fills in the part.
    deadline: float

    def failed(self, error: str, asked: bool) -> Part:
        return Part(kind=self.kind, daemon=self.daemon, error=error, asked=asked)


def _answer(task: Task, pipe: Connection) -> None:
    part = Part(kind=task.kind, daemon=task.daemon)
    try:
        task.ask(part)
    except Exception as error:
        said = " ".join(str(error).split())[:300] or type(error).__name__
        part = task.failed(said, asked=type(error).__name__ == "HTCondorException")
    pipe.send_bytes(msgspec.json.encode(part))


class Children:
    def __init__(self) -> None:
        self._waiting: deque[Task] = deque()
        self._running: dict[Connection, tuple[Task, BaseProcess, float]] = {}

    def add(self, task: Task) -> None:
        self._waiting.append(task)

    def parts(self) -> Iterator[Part]:
        """Each task's part as it comes. Tasks may be added meanwhile."""
        while self._waiting or self._running:
            yield from self._start_waiting()
            if not self._running:
                continue
            soonest = min(task.deadline for task, _, _ in self._running.values())
            ready = wait(list(self._running), min(max(soonest - time.time(), 0), 60))
            for pipe, (task, _, _) in list(self._running.items()):
                if pipe in ready or time.time() >= task.deadline:
                    yield self._finish(pipe)

    def _start_waiting(self) -> Iterator[Part]:
        context = multiprocessing.get_context("fork")
        while self._waiting and len(self._running) < _MOST_AT_ONCE:
            task = self._waiting.popleft()
            if task.deadline - time.time() < 0.5:
                yield task.failed("no time was left to ask; raise hpcvitals_timeout", asked=False)
                continue
            ours, theirs = context.Pipe(duplex=False)
            child = context.Process(target=_answer, args=(task, theirs), daemon=True)
            child.start()
            theirs.close()
            self._running[ours] = task, child, time.time()

    def _finish(self, pipe: Connection) -> Part:
        task, child, began = self._running.pop(pipe)
        try:
            if pipe.poll():
                return msgspec.json.decode(pipe.recv_bytes(), type=Part)
            return task.failed(f"no answer in {time.time() - began:.0f} s", asked=True)
        except (EOFError, OSError):
            return task.failed("the HTCondor bindings ended without an answer", asked=False)
        finally:
            child.kill()
            child.join(1)
            pipe.close()
