"""hpcvitals run, and hpcvitals demo."""

import zipfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

import msgspec

from hpcvitals.cli import remembering, user_mail
from hpcvitals.cli.deliver import Outcome, conclude, mail_verdict, wants_mail
from hpcvitals.cli.judge import judge
from hpcvitals.cli.parser import build_parser
from hpcvitals.cli.progress import progress
from hpcvitals.cli.stopping import raise_alarm, report_stop
from hpcvitals.errors import InputError
from hpcvitals.files import bundled, write_atomically
from hpcvitals.inventory.schedule import Schedule
from hpcvitals.loading import Origin
from hpcvitals.reports.output import REPORT, withdraw_metrics, write_reports
from hpcvitals.state.file import State, open_state
from hpcvitals.state.kept import keep
from hpcvitals.state.lock import locked
from hpcvitals.text import printable

_RESULTS = "results.json"


def _worth_keeping(out: Path, origin: Origin) -> dict[str, Path]:
    """After a replay, a snapshot in `out` is some earlier run's."""
    files = {name: out / name for name in (_RESULTS, REPORT)}
    snapshots = [out / "snapshot.zip"] if origin.live else origin.snapshots
    if len(snapshots) == 1 and snapshots[0].is_file() and zipfile.is_zipfile(snapshots[0]):
        files["snapshot.zip"] = snapshots[0]
    return files


def _save(state: State, options: Namespace, outcome: Outcome) -> None:
    try:
        state.save()
    except InputError as error:  # The verdict stands, and the reports are still worth having.
        outcome.failures.append(printable(str(error)))
        raise_alarm(error, options)


def _run(options: Namespace, state: State | None) -> int:
    origin = Origin.from_options(options)
    site, preview = origin.site, options.preview_user_mail
    schedule, outcome = Schedule(**site.schedule) if site else Schedule(), Outcome()
    user_mail.check_request(options, schedule)
    with progress() as say:
        judged = judge(options, origin, say)
        results, step = judged.results, None
        if state:
            results, step = remembering.remember(state, judged, origin, schedule, outcome)
            if step and not preview:
                _save(state, options, outcome)
        document = msgspec.json.encode(judged.session | {"hpcvitals": results}, enc_hook=str)
        write_atomically(options.out / _RESULTS, document)
    page = write_reports(results, options.out)
    if preview:
        user_mail.preview(results, state, step, schedule, outcome)
    elif step or not state:  # A snapshot that is older than the state mails nobody, and is not kept.
        if state and step and wants_mail(options):
            remembering.mail_news(state, step, results, page, options, site, schedule, outcome)
        elif wants_mail(options):
            mail_verdict(results, page, options, site, outcome)
        if options.keep is not None:
            with outcome.attempt():
                files, mailed = _worth_keeping(options.out, origin), bool(state and outcome.mailed)
                keep(options.out / "runs", results, files, options.keep, schedule.keep_history, mailed)
        if state and step and options.mail_users:
            user_mail.send(results, state, step, origin, schedule, outcome)
    return conclude(results, options, outcome)


def run(options: Namespace) -> int:
    state, preview = None, options.preview_user_mail
    inputs = [path for path in (options.inventory, options.baseline, *(options.snapshot or ())) if path]
    if options.state and options.state.resolve() in {path.resolve() for path in inputs}:
        raise InputError(f"--state {options.state} is one of this run's inputs: give it a file of its own")
    with ExitStack() as held:
        try:
            # Taken before the scheduler is asked, so that a run that had to wait has the newer data too.
            if options.state:
                state = held.enter_context(open_state(options.state, only_look=preview))
            if options.keep is not None and not preview:
                held.enter_context(locked(options.out / "runs/.lock"))
            return _run(options, state)
        except Exception as error:
            withdraw_metrics(options.out)
            if options.state and not preview:
                report_stop(state, error, options)
            raise


def demo(options: Namespace) -> int:
    arguments = ["run", f"--snapshot={bundled('examples/demo.zip')}", f"--out={options.out}"]
    run(build_parser().parse_args(arguments + ["--all"] * options.all))
    print("That was a recording of a real Slurm with planted faults. Next: hpcvitals run")
    return 0
