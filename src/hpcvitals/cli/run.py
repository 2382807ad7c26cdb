"""hpcvitals run, and hpcvitals demo."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hpcvitals import options as shared
from hpcvitals.capture.snapshot import write_snapshot
from hpcvitals.cli.deliver import deliver
from hpcvitals.cli.parser import build_parser
from hpcvitals.cli.progress import Say, capture, progress
from hpcvitals.files import bundled, write_atomically
from hpcvitals.loading import Origin, load
from hpcvitals.plugin.checker import Work
from hpcvitals.plugin.isolated import Suite
from hpcvitals.plugin.selection import Selection, choose_checks
from hpcvitals.plugin.settings import parse_overrides, validate
from hpcvitals.reports.output import withdraw_metrics
from hpcvitals.results import Results


def _rerun(options: Namespace, origin: Origin) -> list[str]:
    checks = [f"--checks={Path(path).absolute()}" for path in options.checks]
    return [
        "hpcvitals",
        "run",
        *origin.arguments,
        *checks,
        *(f"--set={value}" for value in options.set or ()),
    ]


def _judge(options: Namespace, origin: Origin, say: Say) -> tuple[Results, dict[str, Any]]:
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


def run(options: Namespace) -> int:
    try:
        origin = Origin.from_options(options)
        with progress() as say:
            results, session = _judge(options, origin, say)
            document = msgspec.json.encode(session | {"hpcvitals": results}, enc_hook=str)
            write_atomically(options.out / "results.json", document)
    except Exception:
        withdraw_metrics(options.out)
        raise
    return deliver(results, options, origin.site)


def demo(options: Namespace) -> int:
    arguments = ["run", f"--snapshot={bundled('examples/demo.zip')}", f"--out={options.out}"]
    run(build_parser().parse_args(arguments + ["--all"] * options.all))
    print("That was a recording of a real Slurm with planted faults. Next: hpcvitals run")
    return 0
