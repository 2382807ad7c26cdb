"""Running one shell command, here or through ssh, under a deadline."""

import math
import os
import selectors
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

MAX_OUTPUT = 4 << 30

_STARTED = b"\nhpcvitals: command started\n"

# The script goes to `sh` on its standard input, so no login shell (csh, fish) ever parses it. That
# input then stays open as a lifeline: when it closes, because the deadline ended ssh or because we
# were killed, the watcher ends the whole process group, on whichever machine it runs.
_SCRIPT = """{{
printf '\\nhpcvitals: command started\\n'
exec 3<&0
(read -r _ <&3; kill -9 -$$) >/dev/null 2>&1 &
(
{command}
) </dev/null 3<&-
exit $?
}}
"""


def unattended(ssh: tuple[str, ...], timeout: float, *options: str) -> tuple[str, ...]:
    """An ssh command that never prompts. Ours follow the site's options, since ssh keeps the first value given."""
    ours = ("-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={math.ceil(min(timeout, 600) * 0.8)}")
    return (*ssh[:-2], *ours, *options, *ssh[-2:])


@dataclass
class Finished:
    stdout: bytes = b""
    stderr: bytes = b""
    exit_code: int | None = None
    started: bool = False
    timed_out: bool = False


class Shell:
    """A way to run commands on one machine. Threads may share it."""

    def __init__(self, launcher: tuple[str, ...]) -> None:
        self._launcher = launcher
        # sshd starts to drop connections when ten are logging in at once.
        self._logins = threading.Semaphore(5)
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def run(self, command: str, timeout: float) -> Finished:
        deadline = time.monotonic() + timeout
        if not self._logins.acquire(timeout=min(timeout, threading.TIMEOUT_MAX)):
            return Finished(timed_out=True)
        finished = Finished()
        try:
            self._execute(command, deadline, finished)
        except OSError as error:
            finished.stderr = f"{self._launcher[0]}: {error.strerror}".encode()
        finally:
            if not finished.started:
                self._logins.release()
        return finished

    def _execute(self, command: str, deadline: float, finished: Finished) -> None:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            self._launcher, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )
        assert process.stdin and process.stdout and process.stderr
        with process.stdin, process.stdout, process.stderr:
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(_SCRIPT.format(command=command).encode())
                self._watch(process, deadline, finished)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # A process on a hung mount cannot even die.
            process.wait(0.5)

    def _watch(self, process: "subprocess.Popen[bytes]", deadline: float, finished: Finished) -> None:
        assert process.stdout and process.stderr
        stdout, stderr = bytearray(), bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, stdout)
            selector.register(process.stderr, selectors.EVENT_READ, stderr)
            while time.monotonic() < deadline and not self._cancelled.is_set():
                # Asked before reading, so that an exit followed by silence means that nothing is left.
                # A child that outlives the command may hold the pipes open for ever.
                exit_code = process.poll()
                ready = selector.select(0.02 if exit_code is None else 0)
                for key, _ in ready:
                    if chunk := os.read(key.fd, 1 << 20):
                        key.data.extend(chunk)
                    else:
                        selector.unregister(key.fileobj)
                if not finished.started and _STARTED in stdout:
                    del stdout[: stdout.index(_STARTED) + len(_STARTED)]  # A login banner goes with it.
                    finished.started = True
                    self._logins.release()
                if len(stdout) + len(stderr) > MAX_OUTPUT:
                    stdout, stderr = bytearray(), bytearray(b"it printed more than 4 GiB")
                    finished.exit_code = 1
                    break
                if exit_code is not None and not ready:
                    finished.exit_code = exit_code
                    break
            else:
                finished.timed_out = True
        finished.stdout, finished.stderr = bytes(stdout), bytes(stderr)
