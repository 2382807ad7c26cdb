"""A run with --state: what it remembers, and what it mails to the admins."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hpcvitals.cli.deliver import Outcome, mail_settings
from hpcvitals.inventory import Site
from hpcvitals.inventory.schedule import Schedule
from hpcvitals.loading import Origin
from hpcvitals.plugin.isolated import Judged
from hpcvitals.reports.groups import group_findings
from hpcvitals.results import Results
from hpcvitals.results.history import History
from hpcvitals.state import tracking
from hpcvitals.state.file import State
from hpcvitals.state.history import with_history
from hpcvitals.state.memory import moment
from hpcvitals.state.news import Bulletin
from hpcvitals.text import listing, printable


def _saved_since(paths: list[Path], then: float) -> bool:
    with suppress(OSError):
        files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
        return any(file.stat().st_mtime > then for file in files)
    return False


def _when(state: State, results: Results, origin: Origin) -> tuple[float, bool] | None:
    """The run's time, and whether its data is new to the state. None if it is older than the state."""
    now, last = results.taken_at.timestamp(), tracking.last_run(state.memory, results)
    if origin.live and not origin.at:  # Even if a wrong clock or --at has put the state ahead.
        return now, True
    # Saved output takes its time from its latest event, which goes back when a fault goes away.
    guessed = not any(cluster.time_from.startswith(("the capture", "--at")) for cluster in results.clusters)
    if guessed and _saved_since(origin.snapshots, state.written_at):
        return max(now, last), True
    return None if now < last else (now, now > last)


def remember(
    state: State, judged: Judged, origin: Origin, schedule: Schedule, outcome: Outcome
) -> tuple[Results, tracking.Step | None]:
    """The results with their history. There is no step for a snapshot that is older than the state."""
    results = judged.results
    outcome.notes += state.notes
    if not (when := _when(state, results, origin)):
        last = moment(tracking.last_run(state.memory, results))
        outcome.notes.append(
            f"Nothing is remembered or mailed: the state has a later run, of {last:%Y-%m-%d %H:%M:%S} UTC."
        )
        return replace(results, history=History(notes=list(outcome.notes))), None
    step = tracking.advance(state.memory, results, judged.cleared, *when)
    tracking.prune(step, schedule.keep_history, live=origin.live and not origin.at)
    if origin.site and origin.site.mail:
        state.memory.facts.mail = origin.site.mail
    results = with_history(results, step, state.notes)
    if results.history and (resolved := [past.finding for past in results.history.resolved]):
        groups = group_findings(replace(results, findings=resolved))
        names = [f"{g.subjects} [{'no data' if g.first.kind == 'source' else g.first.check}]" for g in groups]
        outcome.notes.append(f"Resolved: {listing(names, 3)}.")
    return results, step


def send_bulletin(
    state: State, bulletin: Bulletin, settings: dict[str, Any], results: Results, report: str | None
) -> list[str]:
    """Returns those who were mailed."""
    from hpcvitals.reports.admin_mail import compose
    from hpcvitals.reports.mail import Mailer

    def accepted() -> None:
        bulletin.sent()
        state.save()

    mailer = Mailer(**settings)
    admins = mailer.admins()  # A wrong address shows on a quiet day too.
    if not bulletin.due:
        return []
    bulletin.sending()
    state.save()  # If this fails, nothing is sent: every run from now on would send it again.
    names = None if results.clusters else printable(listing(sorted(state.memory.facts.clusters), 3))
    mailer.send(compose(mailer, results, report, bulletin.news(), names), accepted)
    return admins


def mail_news(
    state: State,
    step: tracking.Step,
    results: Results,
    report: str,
    options: Namespace,
    site: Site | None,
    schedule: Schedule,
    outcome: Outcome,
) -> None:
    with outcome.attempt(mail=True):
        settings = mail_settings(site.mail if site else {}, options)
        outcome.mailed = send_bulletin(state, Bulletin(step, schedule), settings, results, report)
        if not outcome.mailed:
            outcome.notes.append("No mail: there is nothing new to say.")
