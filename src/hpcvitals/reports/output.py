"""Writing the reports into the output folder."""

from pathlib import Path

from hpcvitals.files import write_atomically
from hpcvitals.reports.machine import junit, metrics
from hpcvitals.reports.pages import render
from hpcvitals.results import Results

REPORT = "report.html"


def write_reports(results: Results, folder: Path) -> str:
    """Returns the HTML report, for mail to attach."""
    [html] = render(results, REPORT)
    write_atomically(folder / REPORT, html.encode())
    write_atomically(folder / "junit.xml", junit(results))
    write_atomically(folder / "metrics.prom", metrics(results))
    return html
