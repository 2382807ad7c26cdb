"""hpcvitals show."""

import sys
from argparse import Namespace
from datetime import UTC

from hpcvitals.cli.checks import validate_inventory
from hpcvitals.cli.narrowing import Narrowing
from hpcvitals.cli.parser import TABLES, resolve
from hpcvitals.cli.printing import print_rows
from hpcvitals.cli.progress import capture, progress
from hpcvitals.cli.tables.pressure import CSV_HEADER, PRESSURE, as_csv_cell
from hpcvitals.cli.tables.table import Row, Table
from hpcvitals.errors import InputError
from hpcvitals.loading import Origin, Target, load
from hpcvitals.model import SOURCES
from hpcvitals.results import EXIT_CODES
from hpcvitals.text import printable

# The tables that each option applies to.
_OPTIONS = {
    "user": ("jobs", "history", "users", "fairshare", "pressure", "placement"),
    "since": ("history", "users"),
    "until": ("history", "users"),
    "job": ("placement",),
    "node": ("placement",),
    "local": ("placement", "logins"),
}


def _print(rows: list[Row], table: Table, form: str, several: bool) -> None:
    if form == "csv" and table is PRESSURE:
        rows = [{heading: as_csv_cell(row[key]) for key, heading in CSV_HEADER.items()} for row in rows]
        print_rows(rows, list(CSV_HEADER.values()), (), form)
    else:
        print_rows(rows, ["cluster"] * several + table.keys, ["cluster"] * several + table.brief, form)


def _remarks(target: Target, table: Table) -> tuple[list[str], list[str]]:
    """What is missing by accident, and what is merely partial."""
    sources = [target.cluster.source(name) for name in table.sources]
    failures = [f"could not read {SOURCES[s.name]}: {s.detail}" for s in sources if s.status == "failed"]
    failures += [problem for source in sources for problem in source.unreadable]
    return failures, [s.gap for s in sources if s.status == "ok" and s.gap]


def show(options: Namespace) -> int:
    for option, tables in _OPTIONS.items():
        if getattr(options, option) and options.table not in tables:
            raise InputError(f"--{option} does not apply to {options.table}, only to {', '.join(tables)}")
    table = resolve(TABLES[options.table])
    if not isinstance(table, Table):  # It draws itself.
        return int(table(options))
    origin, narrowing = Origin.from_options(options), Narrowing.from_options(options)
    origin.reach = narrowing.reach
    validate_inventory(origin.site, options.checks)
    with progress() as say:
        targets = load(capture(origin, say), origin)
    rows: list[Row] = []
    failures, notes, answered = [], [], False
    for target in targets:
        cluster, (failed, partial) = target.cluster, _remarks(target, table)
        narrowed = narrowing.apply(cluster, cluster.zone or UTC, windowed=options.table == "users")
        found = [row | {"cluster": cluster.name} for row in table.rows(narrowed)]
        if any(cluster.source(name).status == "ok" for name in table.sources):
            answered = True
        elif not failed:
            partial.append(f"{cluster.source(table.sources[0]).gap}{'; these rows are from other data' * bool(found)}")
        captured = max(cluster.window, origin.reach or cluster.window) if origin.live else cluster.window
        partial += narrowing.notes(cluster, cluster.zone or UTC, captured if cluster.captured else None)
        prefix = f"{cluster.name}: " if len(targets) > 1 else ""
        failures += [prefix + text for text in failed]
        notes += [prefix + text for text in partial]
        rows += found
    if not answered and not rows:  # An empty table would read as "there are none".
        raise InputError(failures[0] if failures else f"there is {notes[0]}" if len(targets) == 1 else notes[0])
    _print(rows, table, options.format, several=len(targets) > 1)
    sys.stdout.flush()
    for remark in failures + notes:
        print(f"hpcvitals: {printable(remark)}", file=sys.stderr)
    return EXIT_CODES["unknown" if failures else "ok"]
