"""What follows the verdict: reports, the summary, mail and the exit code. Also hpcvitals report."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console

from hpcvitals.cli.main import discard_output
from hpcvitals.errors import InputError
from hpcvitals.inventory import Site, read_site
from hpcvitals.reports.machine import performance_data
from hpcvitals.reports.output import REPORT, write_metrics, write_reports
from hpcvitals.reports.terminal import print_summary
from hpcvitals.results import EXIT_CODES, Results, read_results
from hpcvitals.text import printable


@dataclass
class Outcome:
    """What became of the steps after the verdict."""

    mailed: list[str] = field(default_factory=list)  # The admins who got mail.
    mail_ok: bool | None = None  # None if no mail was asked for.
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    appendix: str = ""

    @contextmanager
    def attempt(self, mail: bool = False) -> Iterator[None]:
        """A step that fails spoils neither the verdict nor the other steps."""
        if mail and self.mail_ok is None:
            self.mail_ok = True
        try:
            yield
        except InputError as error:
            self.failures.append(printable(str(error)))
            self.mail_ok = False if mail else self.mail_ok


def wants_mail(options: Namespace) -> bool:
    return bool(options.mail or options.mail_to)


def mail_settings(variables: dict[str, Any], options: Namespace) -> dict[str, Any]:
    return variables | ({"mail_to": tuple(options.mail_to)} if options.mail_to else {})


def mail_verdict(results: Results, report: str, options: Namespace, site: Site | None, outcome: Outcome) -> None:
    from hpcvitals.reports.admin_mail import compose
    from hpcvitals.reports.mail import Mailer

    with outcome.attempt(mail=True):
        mailer = Mailer(**mail_settings(site.mail if site else {}, options))
        mailer.send(compose(mailer, results, report))
        outcome.mailed = mailer.admins()


def _for_monitoring(text: str, results: Results) -> str:
    """Nagios takes whatever follows a `|`, on any line, as performance data."""
    first, _, rest = text.replace("|", r"\x7c").partition("\n")
    return f"{first} | {performance_data(results)}\n{rest}"


def conclude(results: Results, options: Namespace, outcome: Outcome) -> int:
    """Prints the summary, and returns the exit code."""
    if outcome.mail_ok is not None:
        write_metrics(results, options.out, outcome.mail_ok)
    status = "ok" if results.status == "warning" and options.fail_on == "critical" else results.status
    failures, text = list(dict.fromkeys(outcome.failures)), ""
    if failures and status != "critical":  # The first line must agree with the exit code.
        status, text = "unknown", f"UNKNOWN: {failures.pop(0)}\n".replace("|", "/")
    console = Console(highlight=False)
    with console.capture() as summary:  # Left to print, rich would exit with 1 on a closed pipe.
        print_summary(results, console, options.all)
    where = f"Report: {options.out / REPORT}" + (f", mailed to {', '.join(outcome.mailed)}" if outcome.mailed else "")
    text += summary.get() + "".join(f"{printable(line)}\n" for line in (*outcome.notes, where))
    try:
        print(text if console.is_terminal else _for_monitoring(text, results), outcome.appendix, sep="", end="")
        sys.stdout.flush()
    except BrokenPipeError:  # `| head -1` has the status line, and the verdict stands.
        discard_output()
    for failure in failures:
        print(f"hpcvitals: {failure}", file=sys.stderr)
    return EXIT_CODES[status]


def report(options: Namespace) -> int:
    site = read_site(options.inventory) if options.inventory else None
    results, outcome = read_results(options.results), Outcome()
    page = write_reports(results, options.out)
    if wants_mail(options):
        mail_verdict(results, page, options, site, outcome)
    return conclude(results, options, outcome)
