"""A scheduled run that cannot go on. Under cron nobody reads its error, so the admins are mailed."""

import os
import sys
import time
from argparse import Namespace
from typing import Any

from hpcvitals.cli.deliver import mail_settings, wants_mail
from hpcvitals.cli.remembering import send_bulletin
from hpcvitals.errors import InputError
from hpcvitals.inventory.schedule import Schedule, salvage_mail
from hpcvitals.inventory.variables import MAIL
from hpcvitals.results import Results
from hpcvitals.state import tracking
from hpcvitals.state.file import State, lock_of
from hpcvitals.state.memory import Memory, moment
from hpcvitals.state.news import Bulletin
from hpcvitals.text import printable

_DAY = 86400


def _complain(text: object) -> None:
    print(f"hpcvitals: {printable(str(text))}", file=sys.stderr)


def _stopped(memory: Memory, error: Exception) -> tuple[Bulletin, Results]:
    why = printable(str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}")
    step = tracking.stop(memory, why, time.time())
    results = Results(status="unknown", taken_at=moment(step.now), sources=[], checks=[], findings=[], errors=[why])
    return Bulletin(step, Schedule()), results


def _settings(remembered: dict[str, Any], options: Namespace) -> dict[str, Any]:
    remembered = {name: value for name, value in remembered.items() if name in MAIL}
    return mail_settings(remembered or (salvage_mail(options.inventory) if options.inventory else {}), options)


def raise_alarm(error: Exception, options: Namespace) -> None:
    """For when the state itself cannot be used. The lock file's time, which even a full disk lets one set,
    says until when the admins are not to be mailed again."""
    from hpcvitals.reports.admin_mail import compose
    from hpcvitals.reports.mail import Mailer

    lock, now = lock_of(options.state), time.time()
    try:
        if not wants_mail(options) or now + 60 < lock.stat().st_mtime <= now + _DAY:
            return
        os.utime(lock, (now, now))
    except OSError:  # With no way to count, it would be a mail every ten minutes.
        return
    bulletin, results = _stopped(Memory(), error)
    try:
        mailer = Mailer(**_settings({}, options))
        mailer.send(compose(mailer, results, None, bulletin.news()), lambda: os.utime(lock, (now, now + _DAY)))
    except InputError as failure:
        _complain(failure)


def report_stop(state: State | None, error: Exception, options: Namespace) -> None:
    """As a finding is mailed: once, then daily, then as resolved."""
    if not state:
        raise_alarm(error, options)
        return
    for note in state.notes:
        _complain(note)
    if not wants_mail(options):
        return
    bulletin, results = _stopped(state.memory, error)
    try:
        state.save()
    except InputError:
        raise_alarm(error, options)
        return
    try:
        send_bulletin(state, bulletin, _settings(state.memory.facts.mail, options), results, None)
    except InputError as failure:
        _complain(failure)
