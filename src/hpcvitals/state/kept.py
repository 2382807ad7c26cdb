"""--keep: a folder for each earlier run.

Each folder has a marker that lists its files. Nothing is deleted that a marker does not list, and no link is followed.
"""

import hashlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, timedelta
from pathlib import Path

import msgspec
from msgspec import Struct

from hpcvitals.errors import InputError
from hpcvitals.files import read_file, write_atomically
from hpcvitals.results import Results
from hpcvitals.results.history import URGENCY

_MARKER = ".hpcvitals-run.json"


class _Marker(Struct, kw_only=True):
    folder: str  # Its name. One that an admin has renamed or copied is the admin's.
    serial: int
    taken_at: float
    series: str  # The clusters and the selection. Findings are compared within one.
    findings: str
    changed: bool
    files: list[str]


def _markers(runs: Path) -> Iterator[_Marker]:
    for folder in runs.iterdir():
        with suppress(OSError, ValueError, msgspec.MsgspecError):
            marker = msgspec.json.decode((folder / _MARKER).read_bytes(), type=_Marker)
            if marker.folder == folder.name and not folder.is_symlink():
                yield marker


def _digest(results: Results) -> str:
    found = sorted((f.cluster, f.check, f.subject, f.status) for f in results.findings if f.status in URGENCY)
    return hashlib.sha256(msgspec.json.encode([found, bool(results.errors)])).hexdigest()


def _new_folder(runs: Path, results: Results) -> Path:
    stem = f"{results.taken_at.astimezone(UTC):%Y%m%dT%H%M%SZ}"
    names = (stem + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
    folder = next(runs / name for name in names if not os.path.lexists(runs / name))
    folder.mkdir()
    return folder


def _delete(folder: Path, marker: _Marker) -> None:
    unfinished = re.compile(rf"\.({'|'.join(map(re.escape, marker.files))})\.[0-9a-f]{{8}}\.tmp")  # From a kill.
    for path in folder.iterdir():
        if path.name in marker.files or unfinished.fullmatch(path.name):
            path.unlink()
    (folder / _MARKER).unlink()
    with suppress(OSError):  # Someone has put files of their own there.
        folder.rmdir()


def _prune(runs: Path, markers: list[_Marker], most: int, oldest: float) -> None:
    """`markers` ends with this run's, which the next run will compare with."""
    for marker in markers[: -1 - most]:
        if not marker.changed or marker.taken_at < oldest:
            _delete(runs / marker.folder, marker)


def keep(runs: Path, results: Results, files: Mapping[str, Path], most: int, span: timedelta, mailed: bool) -> Path:
    """Keeps this run, the `most` before it, and for `span` those that changed a finding or sent mail.

    The caller holds the lock on `runs`.
    """
    try:
        markers = sorted(_markers(runs), key=lambda marker: marker.serial)
        series = " ".join([*(cluster.name for cluster in results.clusters), results.scope or ""]).strip()
        previous = next((marker.findings for marker in reversed(markers) if marker.series == series), None)
        folder, digest = _new_folder(runs, results), _digest(results)
        marker = _Marker(
            folder=folder.name,
            serial=markers[-1].serial + 1 if markers else 1,
            taken_at=results.taken_at.timestamp(),
            series=series,
            findings=digest,
            changed=mailed or digest != previous,
            files=list(files),
        )
        write_atomically(folder / _MARKER, msgspec.json.encode(marker))
        for name, path in files.items():
            write_atomically(folder / name, read_file(path), 0o600 if name == "snapshot.zip" else 0o666)
        # A wrong --at must not make everything look old.
        _prune(runs, [*markers, marker], most, min(marker.taken_at, time.time()) - span.total_seconds())
    except OSError as error:
        raise InputError(f"cannot keep this run in {runs}: {error.strerror}") from error
    return folder
