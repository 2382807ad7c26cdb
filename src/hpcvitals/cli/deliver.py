"""What follows the verdict: reports, the summary, mail and the exit code. Also hpcvitals report."""

import sys
from argparse import Namespace

from rich.console import Console

from hpcvitals.cli.main import discard_output
from hpcvitals.errors import InputError
from hpcvitals.inventory import Site, read_site
from hpcvitals.reports.output import REPORT, write_reports
from hpcvitals.reports.terminal import print_summary
from hpcvitals.results import EXIT_CODES, Results, read_results
from hpcvitals.text import printable


def _mail(results: Results, report: str, options: Namespace, site: Site | None) -> str:
    from hpcvitals.reports.mail import Mailer

    settings = dict(site.mail) if site else {}
    if options.mail_to:
        settings["mail_to"] = tuple(options.mail_to)
    return ", ".join(Mailer(**settings).send(results, report))


def deliver(results: Results, options: Namespace, site: Site | None) -> int:
    report = write_reports(results, options.out)
    status = "ok" if results.status == "warning" and options.fail_on == "critical" else results.status
    mailed = failure = None
    if options.mail or options.mail_to:
        try:
            mailed = _mail(results, report, options, site)
        except InputError as error:
            failure = printable(str(error))
            status = "critical" if status == "critical" else "unknown"
    console = Console(highlight=False)
    with console.capture() as summary:  # Left to print, rich would exit with 1 on a closed pipe.
        print_summary(results, console, options.all)
    try:
        if failure and results.status != "critical":
            print(f"UNKNOWN: {failure}".replace("|", "/"))  # The first line must agree with the exit code.
        print(summary.get(), end="")
        print(printable(f"Report: {options.out / REPORT}" + (f", mailed to {mailed}" if mailed else "")), flush=True)
    except BrokenPipeError:  # `| head -1` has the status line, and the verdict stands.
        discard_output()
    if failure and results.status == "critical":
        print(f"hpcvitals: {failure}", file=sys.stderr)
    return EXIT_CODES[status]


def report(options: Namespace) -> int:
    site = read_site(options.inventory) if options.inventory else None
    return deliver(read_results(options.results), options, site)
