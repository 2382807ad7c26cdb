"""Opening the state file: locked, of a format that we know, and whole."""

import itertools
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import msgspec

from hpcvitals.errors import InputError
from hpcvitals.state import database
from hpcvitals.state.lock import locked
from hpcvitals.state.memory import Memory, moment
from hpcvitals.text import printable

# Any other code is about the disk or the permissions, and the file may be perfectly good.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class _Damaged(Exception):
    pass


class State:
    """Change `memory`, then save it."""

    def __init__(self, path: Path, memory: Memory, notes: list[str]) -> None:
        self.path, self.memory = path, memory
        self.notes = notes  # What happened to the file in this run.
        self.written_at = path.stat().st_mtime if path.exists() else 0.0
        self._mark_saved()

    def _mark_saved(self) -> None:
        self._saved = Memory(dict(self.memory.records), set(self.memory.runs), dict(self.memory.user_mails))

    def _write(self, memory: Memory, saved: Memory) -> None:
        try:
            with closing(sqlite3.connect(self.path)) as connection:
                database.write(connection, memory, saved)
        except sqlite3.Error as error:
            raise InputError(f"cannot write the state file {self.path}: {error}") from error

    def save(self) -> None:
        self._write(self.memory, self._saved)
        self._mark_saved()

    def save_user_mails(self) -> None:
        """Called for every mail, so it does not go through the findings."""
        mails, facts = self.memory.user_mails, self.memory.facts
        self._write(Memory(user_mails=mails, facts=facts), Memory(user_mails=self._saved.user_mails))
        self._saved.user_mails = dict(mails)


def lock_of(path: Path) -> Path:
    return Path(f"{os.path.realpath(path)}.lock")  # Every name for the file must lead to one lock.


def _read_whole(connection: sqlite3.Connection, path: Path) -> Memory | None:
    def ask(question: str) -> object:
        return connection.execute(question).fetchone()[0]

    application, version = ask("PRAGMA application_id"), int(str(ask("PRAGMA user_version")))
    if not application and not version and not ask("SELECT count(*) FROM sqlite_master"):
        if path.stat().st_size % 512:  # SQLite takes a file of one byte for an empty one.
            raise _Damaged("it is cut short")
        return None
    if application != database.APPLICATION:
        raise InputError(f"{path} is another program's database, and no state file: give --state another name")
    if version > database.FORMAT:
        raise InputError(f"{path} has format {version}, and this hpcvitals reads format {database.FORMAT}: upgrade it")
    if ask("PRAGMA integrity_check(1)") != "ok":
        raise _Damaged("it fails SQLite's integrity check")
    return database.read(connection)


def _read(path: Path) -> Memory | None:
    """None if there is nothing in it yet."""
    if not path.exists():
        return None
    try:
        with closing(sqlite3.connect(path)) as connection:
            return _read_whole(connection, path)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE:
            raise _Damaged(printable(str(error))[:100]) from error
        raise InputError(f"cannot read the state file {path}: {error}") from error
    except (msgspec.MsgspecError, ValueError, TypeError) as error:
        raise _Damaged("a row cannot be read") from error


def _create(path: Path) -> Memory:
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))  # It names users and their jobs.
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(database.SCHEMA)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot write the state file {path}: {getattr(error, 'strerror', error)}") from error
    return Memory()


def _set_aside(path: Path) -> Path:
    stem = f"{path}.damaged-{moment(time.time()):%Y%m%dT%H%M%SZ}"
    names = (stem + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    for suffix in ("-journal", "-wal", "-shm", ""):  # SQLite would apply these to the new file.
        if os.path.lexists(f"{path}{suffix}"):
            Path(f"{path}{suffix}").rename(aside + suffix)
    return Path(aside)


def _start_afresh(path: Path, damage: _Damaged) -> State:
    aside = _set_aside(path)
    note = printable(f"The state file was damaged ({damage}). It is set aside as {aside}, and history starts again.")
    state = State(path, _create(path), [note])
    state.memory.facts.notes, state.memory.facts.lost = [note], True
    state.save()
    return state


@contextmanager
def open_state(path: Path, only_look: bool = False) -> Iterator[State]:
    """Waits for any other run that has it. With `only_look`, no file is made or moved."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise InputError(f"--state {path} is not an ordinary file")
    with nullcontext() if only_look else locked(lock_of(path)):
        try:
            state = State(path, _read(path) or (Memory() if only_look else _create(path)), [])
        except _Damaged as damage:
            if only_look:
                raise InputError(f"the state file {path} is damaged ({damage})") from damage
            state = _start_afresh(path, damage)
        yield state
