"""Seeded damage to real output. `python -m tests.mutation SECONDS FILE...` fuzzes the parsers at length."""

import gzip
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from hpcvitals.errors import InputError
from tests.support import read_cluster

ODD = [
    b"",
    b"0",
    b"-1",
    b"9" * 30,
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b'"',
    b"\xff",
    b"\0",
    b"\n",
    b"<",
    b"=",
    b"|",
]
ODD += [b"n[1-99999999]", b"99:99:99", b"N/A", b"true", "²".encode(), b" ", b",", b":", b"/", b"["]


def content(path):
    data = Path(path).read_bytes()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def mutated(data, dice):
    for _ in range(dice.choice([1, 1, 2, 5])):
        at = dice.randrange(len(data) + 1)
        lines, token = data.splitlines(keepends=True) or [b""], re.compile(rb"[\w.:+-]+").search(data, at)
        line, how = dice.randrange(len(lines)), dice.randrange(8)
        if how == 0:
            data = data[:at]
        elif how == 1:
            data = data[:at] + dice.choice(ODD) + data[at + dice.choice([0, 1, 40]) :]
        elif how == 2:
            data = b"".join(lines[:line] + lines[line + 1 :])
        elif how == 3:
            data = b"".join([*lines[:line], dice.choice(lines), *lines[line:]])
        elif token:
            data = data[: token.start()] + dice.choice(ODD) + data[token.end() :]
    return data


def read_or_refuse(data, path, seconds=20):
    """The cluster, or None for a clear refusal. Anything else, a hang too, is raised."""

    def too_slow(*_):
        raise TimeoutError(f"no result after {seconds} s of CPU time")

    path.write_bytes(data)
    signal.signal(signal.SIGVTALRM, too_slow)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        return read_cluster(path)
    except InputError:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def fuzz(seconds, paths):
    samples, folder, seen = [content(path) for path in paths], Path(tempfile.mkdtemp(prefix="fuzz-")), set()
    dice, end, tries = random.Random(), time.process_time() + seconds, 0
    while time.process_time() < end:
        tries += 1
        data = mutated(dice.choice(samples), dice)
        try:
            read_or_refuse(data, folder / "input", seconds=5)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (frame.filename, frame.lineno)) not in seen:
                seen.add(place)
                (kept := folder / f"crash-{len(seen)}").write_bytes(data)
                print(f"{kept}: {error!r:.150} at {frame.filename}:{frame.lineno}")
    print(f"{tries:,} inputs, {len(seen)} distinct crashes")
    return bool(seen)


if __name__ == "__main__":
    sys.exit(fuzz(float(sys.argv[1]), sys.argv[2:]))
