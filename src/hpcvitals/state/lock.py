"""One run at a time."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcvitals.errors import InputError

PATIENCE = 300  # Seconds.


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The kernel releases the lock however its holder ends, so the file is never stale, and stays."""
    deadline = time.monotonic() + PATIENCE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        while not _take(descriptor, path):
            if time.monotonic() > deadline:
                raise InputError(f"another run has held {path} for over {PATIENCE:g} s")
            time.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise InputError(f"cannot lock {path}: {error.strerror}; put it on a local file system") from error
    return True
