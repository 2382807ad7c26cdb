"""hpcvitals show."""

import csv
import json
import shutil
import sys
from argparse import Namespace
from datetime import datetime, timedelta
from typing import Any

from rich.cells import cell_len, set_cell_size

from hpcvitals.cli.checks import validate_inventory
from hpcvitals.cli.parser import TABLES, resolve
from hpcvitals.cli.progress import capture, progress
from hpcvitals.cli.tables.pressure import CSV_HEADER, PRESSURE, as_csv_cell
from hpcvitals.cli.tables.table import Row, Table
from hpcvitals.errors import InputError
from hpcvitals.loading import Origin, Target, load
from hpcvitals.model import SOURCES
from hpcvitals.results import EXIT_CODES
from hpcvitals.text import duration, fold, printable, size

_HEADINGS = {"cpus_free": "free", "memory_free": "free", "memory_free_per_cpu": "per_cpu", "cpus_by_job": "job:cpus"}


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return int(seconds) if (seconds := value.total_seconds()).is_integer() else seconds
    return value


def _joined(items: tuple[str, ...] | dict[str, int | None]) -> str:
    if isinstance(items, dict):
        return ",".join(name if number is None else f"{name}:{number}" for name, number in items.items())
    return ",".join(items)


def _for_spreadsheet(value: Any) -> Any:
    if isinstance(value, tuple | dict):
        value = _joined(value)
    if not isinstance(value, str):
        return _plain(value)
    # A leading quote keeps a spreadsheet from running a job's name as a formula.
    return printable("'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value)


def _for_people(key: str, value: Any) -> str:
    if value is None or value == () or value == {}:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple | dict):
        return printable(fold(value) if key == "nodes" else _joined(value))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}Z"
    if isinstance(value, timedelta):
        return duration(value)
    if isinstance(value, float):
        return f"{value:.0f}" if key == "usage" else f"{value:.2f}"
    return size(value) if key.startswith("memory") else printable(str(value))


def _print_table(rows: list[Row], keys: list[str]) -> None:
    """By hand, since rich takes minutes to lay out 100,000 rows."""
    keys = [key for key in keys if not rows or any(row[key] not in (None, (), {}) for row in rows)]
    lines = [
        [_HEADINGS.get(key, key).upper() for key in keys],
        *([_for_people(key, row[key]) for key in keys] for row in rows),
    ]
    widths = [min(40, max(cell_len(line[column]) for line in lines)) for column in range(len(keys))]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    while room and sum(widths) + 2 * len(keys) - 2 > room and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(_fitted(cell, width, cut=room is not None) for cell, width in cells).rstrip())


def _fitted(cell: str, width: int, cut: bool) -> str:
    if cell_len(cell) <= width:
        return set_cell_size(cell, width)
    return set_cell_size(cell, width - 1) + "+" if cut else cell


def _print(rows: list[Row], table: Table, form: str, several: bool) -> None:
    if form == "json":
        print("[" + ",\n ".join(json.dumps(row, default=_plain) for row in rows) + "]")
    elif form == "csv" and table is PRESSURE:
        cells = ([_for_spreadsheet(as_csv_cell(row[key])) for key in CSV_HEADER] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([CSV_HEADER.values(), *cells])
    elif form == "csv":
        keys = ["cluster"] * several + table.keys
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([keys, *([_for_spreadsheet(row[key]) for key in keys] for row in rows)])
    else:
        _print_table(rows, ["cluster"] * several + table.brief)


def _remarks(target: Target, table: Table) -> tuple[list[str], list[str]]:
    """What is missing by accident, and what is merely partial."""
    sources = [target.cluster.source(name) for name in table.sources]
    failures = [f"could not read {SOURCES[s.name]}: {s.detail}" for s in sources if s.status == "failed"]
    failures += [problem for source in sources for problem in source.unreadable]
    return failures, [s.gap for s in sources if s.status == "ok" and s.gap]


def show(options: Namespace) -> int:
    table = resolve(TABLES[options.table])
    if not isinstance(table, Table):  # It draws itself.
        return int(table(options))
    origin = Origin.from_options(options)
    validate_inventory(origin.site, options.checks)
    with progress() as say:
        targets = load(capture(origin, say), origin)
    rows: list[Row] = []
    failures, notes, answered = [], [], False
    for target in targets:
        cluster, (failed, partial) = target.cluster, _remarks(target, table)
        found = [row | {"cluster": cluster.name} for row in table.rows(cluster)]
        if any(cluster.source(name).status == "ok" for name in table.sources):
            answered = True
        elif not failed:
            partial.append(f"{cluster.source(table.sources[0]).gap}{'; these rows are from other data' * bool(found)}")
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
