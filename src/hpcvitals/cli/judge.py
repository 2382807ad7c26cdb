"""From the options of `run` to its results."""

from argparse import Namespace
from pathlib import Path

from msgspec.structs import replace

from hpcvitals import options as shared
from hpcvitals.capture.snapshot import write_snapshot
from hpcvitals.cli.progress import Say, capture
from hpcvitals.loading import Origin, load
from hpcvitals.plugin.checker import Work
from hpcvitals.plugin.isolated import Judged, Suite
from hpcvitals.plugin.selection import Selection, choose_checks
from hpcvitals.plugin.settings import parse_overrides, validate


def _rerun(options: Namespace, origin: Origin) -> list[str]:
    checks = [f"--checks={Path(path).absolute()}" for path in options.checks]
    return [
        "hpcvitals",
        "run",
        *origin.arguments,
        *checks,
        *(f"--set={value}" for value in options.set or ()),
    ]


def judge(options: Namespace, origin: Origin, say: Say) -> Judged:
    # Mistakes in the request come out before the scheduler is asked anything.
    suite = Suite(options.checks)
    validate(suite.checks, origin.site, options.set or ())
    overrides = parse_overrides(options.set or ())
    chosen = choose_checks(options.expression, suite.checks)

    recordings = capture(origin, say)
    if origin.live:
        kept = [
            replace(r, plan=replace(r.plan, overrides=overrides), site_checks=suite.site_checks) for r in recordings
        ]
        write_snapshot(options.out / "snapshot.zip", kept)
    say("Checking")
    targets = load(recordings, origin)
    del recordings
    selection = Selection.make(options.limit, options.subject, origin.site, [target.cluster for target in targets])
    scope = shared.scope({"-k": options.expression, "--limit": options.limit, "--subject": options.subject})
    return suite.run(Work(targets, selection, overrides, chosen, rerun=_rerun(options, origin), scope=scope))
