"""Progress on a terminal, and none in a pipe."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpcvitals.capture.recording import Recording
from hpcvitals.loading import Origin
from hpcvitals.text import listing

Say = Callable[[str], None]


@contextmanager
def progress() -> Iterator[Say]:
    if not (sys.stdout.isatty() and sys.stderr.isatty()):
        yield lambda text: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("dots", "Starting")
    with Live(
        spinner, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=10
    ) as live:

        def say(text: str) -> None:
            spinner.update(text=text)
            live.refresh()

        yield say


def capture(origin: Origin, say: Say) -> list[Recording]:
    say("Asking the scheduler" if origin.live else "Reading the snapshot")
    return origin.recordings(
        lambda done, total, awaited: say(f"{done} of {total} answered; waiting for {listing(awaited, 3)}")
    )
