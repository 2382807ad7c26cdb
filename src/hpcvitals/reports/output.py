"""Writing the reports into the output folder."""

from contextlib import suppress
from pathlib import Path

from hpcvitals.errors import InputError
from hpcvitals.files import write_atomically
from hpcvitals.reports.machine import junit, metrics, status_metric
from hpcvitals.reports.pages import render
from hpcvitals.results import Results

REPORT = "report.html"
_METRICS = "metrics.prom"


def write_metrics(results: Results, folder: Path, mail_ok: bool | None = None) -> None:
    write_atomically(folder / _METRICS, metrics(results, mail_ok))


def write_reports(results: Results, folder: Path) -> str:
    """Returns the HTML report, for mail to attach."""
    [html] = render(results, REPORT)
    write_atomically(folder / REPORT, html.encode())
    write_atomically(folder / "junit.xml", junit(results))
    write_metrics(results, folder)
    return html


def withdraw_metrics(folder: Path) -> None:
    """After a run that reached no verdict, an earlier one's must not go on being scraped as current."""
    with suppress(InputError, OSError):
        if (folder / _METRICS).exists():
            write_atomically(folder / _METRICS, status_metric("unknown").encode())
