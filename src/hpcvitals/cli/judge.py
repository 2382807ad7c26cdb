"""From the options of `run` to its results."""

import gc
import sys
import time
from argparse import Namespace
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from hpcvitals import options as shared
from hpcvitals.capture.snapshot import write_snapshot
from hpcvitals.cli.progress import Say, capture
from hpcvitals.errors import InputError
from hpcvitals.loading import Origin, load
from hpcvitals.loading.comparison import Comparison
from hpcvitals.plugin.isolated import Judged, Suite
from hpcvitals.plugin.selection import Selection, choose_checks
from hpcvitals.plugin.settings import parse_overrides, validate
from hpcvitals.plugin.work import Work
from hpcvitals.reports.verdict import tally
from hpcvitals.results import Results
from hpcvitals.text.reading import parse_duration

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0
_TO_MISS_A_NODE = 180  # Seconds. By default Slurm pings each node every 100.


def _patience(wait: str | None, origin: Origin) -> float:
    if wait is None:
        return 0
    if not origin.live:
        raise InputError("--wait needs a live cluster, since a snapshot never changes")
    try:
        return 0 if wait.strip() == "0" else parse_duration(wait).total_seconds()
    except ValueError as error:
        raise InputError(f"--wait {wait} is not {error}") from error


def _forget_clusters() -> None:
    """Checks cache their work for each cluster, and would keep every try's cluster alive."""
    cached = type(cache(int))
    for module in list(sys.modules.values()):
        for value in list(getattr(module, "__dict__", {}).values()):
            if type(value) is cached:
                value.cache_clear()
    gc.collect()


def judge(options: Namespace, origin: Origin, say: Say) -> Judged:
    # Mistakes in the request come out before the scheduler is asked anything.
    began = time.monotonic()
    deadline = began + _patience(options.wait, origin)
    suite = Suite(options.checks)
    validate(suite.checks, origin.site, options.set or ())
    overrides = parse_overrides(options.set or ())
    chosen = choose_checks(options.expression, suite.checks)
    snapshot = options.out / "snapshot.zip"
    if origin.live and options.baseline and options.baseline.resolve() == snapshot.resolve():
        raise InputError(f"this run would overwrite the baseline {options.baseline}: copy it, or give another --out")
    comparison = Comparison.from_options(options, origin)
    rerun = ["hpcvitals", "run", *origin.arguments, *comparison.arguments]
    rerun += [f"--checks={Path(path).absolute()}" for path in options.checks]
    rerun += [f"--set={value}" for value in options.set or ()]

    def attempt() -> Judged:
        recordings = capture(origin, say)
        if origin.live:
            stored = {"site_checks": suite.site_checks}
            write_snapshot(
                snapshot, [replace(r, plan=replace(r.plan, overrides=overrides), **stored) for r in recordings]
            )
        say("Checking")
        targets = comparison.apply(load(recordings, origin))
        del recordings
        selection = Selection.from_options(options, origin.site, [target.cluster for target in targets])
        scope = shared.scope(options.expression, options)
        return suite.run(Work(targets, selection, overrides, chosen, rerun=rerun, scope=scope))

    def all_is_well(results: Results) -> bool:
        doubt = (
            any(found.not_rebooted for found in results.fit_to_resume) and time.monotonic() < began + _TO_MISS_A_NODE
        )
        doubt = doubt or any(found.rebooting for found in results.fit_to_resume)
        return not doubt and results.status in ("ok", "warning" if options.fail_on == "critical" else "ok")

    pause = _FIRST_PAUSE
    while not all_is_well((judged := attempt()).results) and (left := deadline - time.monotonic()) > 0:
        say(f"{tally(judged.results).capitalize()}; trying again for {left:.0f} s")
        del judged
        _forget_clusters()
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_PAUSE)
    return judged
