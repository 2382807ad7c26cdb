"""The commands and their options."""

import argparse
import importlib
from pathlib import Path
from typing import Any, NoReturn

from hpcvitals import __version__, options
from hpcvitals.cli.schedule_options import add_schedule_options
from hpcvitals.errors import InputError

TABLES = {
    "nodes": "tables.cluster:NODES",
    "jobs": "tables.jobs:JOBS",
    "history": "tables.jobs:HISTORY",
    "fairshare": "tables.users:FAIRSHARE",
    "queues": "tables.cluster:QUEUES",
    "users": "tables.users:USERS",
    "pressure": "tables.pressure:PRESSURE",
    "logins": "logins:show_logins",
    "placement": "placement:show_placement",
}


def resolve(name: str) -> Any:
    """Commands and tables are named, not imported, so that only the one that is used gets loaded."""
    module, attribute = name.split(":")
    return getattr(importlib.import_module(f"hpcvitals.cli.{module}"), attribute)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse would exit with 2, which here means critical."""
        raise InputError(f"{message}; see `{self.prog} --help`")

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """`--snapshot saved/*` is several words. With nargs it would also swallow a table's name that follows it."""
        given, left = self.parse_known_args(args, namespace)
        after_snapshot = False
        for word in args or ():
            if word.startswith("-"):
                after_snapshot = word.partition("=")[0] == "--snapshot" and bool(getattr(given, "snapshot", None))
            elif after_snapshot and word in left:
                left.remove(word)
                given.snapshot.append(Path(word))
        if left:
            self.error(f"unrecognized arguments: {' '.join(left)}")
        return given


def _add_inventory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-i", "--inventory", **options.SOURCE["--inventory"])


def _add_source(parser: argparse.ArgumentParser) -> None:
    _add_inventory(parser)
    for flag in ("--snapshot", "--at", "--timezone", "--probe"):
        parser.add_argument(flag, **options.SOURCE[flag])


def _add_checks(parser: argparse.ArgumentParser) -> None:
    help_text = "a folder or file of the site's own checks; may be repeated"
    parser.add_argument("--checks", type=Path, action="append", default=[], metavar="DIR", help=help_text)


def _add_output(parser: argparse.ArgumentParser) -> None:
    where = "where the reports go (default: %(default)s)"
    parser.add_argument("--out", type=Path, default=Path("hpcvitals-out"), metavar="DIR", help=where)
    parser.add_argument("--all", action="store_true", help="print every finding, and all that was not covered")


def _add_delivery(parser: argparse.ArgumentParser) -> None:
    _add_output(parser)
    least = "the least finding that gives a non-zero exit code (default: %(default)s)"
    parser.add_argument("--fail-on", choices=("warning", "critical"), default="warning", help=least)
    parser.add_argument("--mail", action="store_true", help="mail the report to hpcvitals_mail_to")
    parser.add_argument("--mail-to", action="append", metavar="ADDRESS", help="mail it to this address instead")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="hpcvitals",
        description="Health checks for HPC batch clusters. Start with `hpcvitals demo`.",
        epilog="Exit codes: 0 healthy, 1 warning, 2 critical, 3 could not tell.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hpcvitals {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
        )
        added.set_defaults(action=action)
        return added

    _add_output(command("demo", "run:demo", "do the whole job on a bundled recording"))

    run = command("run", "run:run", "check a cluster, live or from a snapshot, and write the reports")
    _add_source(run)
    run.add_argument("-k", dest="expression", metavar="CHECKS", help="only checks whose ids match: 'node and not load'")
    for flag, spec in (options.SELECTION | options.MAINTENANCE).items():
        run.add_argument(flag, **spec)
    run.add_argument("--wait", metavar="TIME", help="try again until all is well, for at most this long: 10m")
    _add_checks(run)
    _add_delivery(run)
    add_schedule_options(run)

    record = command("record", "record:record", "capture a snapshot to replay later")
    _add_inventory(record)
    record.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.zip", help="the snapshot to write")
    record.add_argument("--probe", **options.SOURCE["--probe"])
    record.add_argument("--limit", metavar="NODESET", help="probe only these nodes")
    _add_checks(record)

    show = command("show", "show:show", "print a table of what the cluster holds")
    show.add_argument("table", choices=TABLES, metavar="TABLE", help=", ".join(TABLES))
    _add_source(show)
    show.add_argument("--format", choices=("table", "csv", "json"), default="table", help="default: %(default)s")
    show.add_argument("--user", metavar="NAME", help="only this user's rows")
    show.add_argument(
        "--since", metavar="TIME", help="only jobs that ended since then: 2026-03-01, or 7d for 7 days ago"
    )
    show.add_argument("--until", metavar="TIME", help="only jobs that ended before then")
    show.add_argument("--job", metavar="ID", help="placement: this job (default: your first running one)")
    show.add_argument("--node", metavar="NAME", help="placement: this whole node")
    show.add_argument("--local", action="store_true", help="placement, logins: this machine, without ssh")
    _add_checks(show)

    explain = command("explain", "explain:explain", "tell all that is known of one node, job or user")
    explain.add_argument("name", metavar="SUBJECT", help="its name or id; node:NAME, job:ID or user:NAME if need be")
    _add_source(explain)
    for flag, spec in ({"--set": options.SELECTION["--set"]} | options.MAINTENANCE).items():
        explain.add_argument(flag, **spec)
    _add_checks(explain)

    report = command("report", "deliver:report", "make the reports again from a results file")
    report.add_argument("results", type=Path, metavar="RESULTS.json")
    _add_inventory(report)
    _add_delivery(report)

    checks = command("checks", "checks:checks", "list the checks, or explain one")
    checks.add_argument("id", nargs="?", metavar="ID")
    _add_checks(checks)
    checks.add_argument("--markdown", action="store_true", help="print the whole reference as Markdown")

    init = command("init", "init:init", "write an inventory from the cluster as it is")
    _add_source(init)
    init.add_argument("-o", "--output", type=Path, metavar="FILE", help="a new file to write (default: print it)")

    hook = command("hook", "hook:hook", "print the server hook that stops jobs from overcommitting a node")
    hook.add_argument("scheduler", choices=("pbs",))
    return parser
